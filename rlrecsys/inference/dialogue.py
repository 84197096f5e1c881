"""A dialogue in the catalogue's own words. Nothing is kept between turns: the caller sends them all again."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

import torch
from pydantic import Field, field_validator, model_validator

from rlrecsys.agents.shipped import ShippedPolicy
from rlrecsys.core.errors import InputError
from rlrecsys.core.observation import NO_ITEM, Observation
from rlrecsys.core.settings import Settings, unknown
from rlrecsys.data.encoder import LogEncoder
from rlrecsys.recommenders.dialogue.policy import DialoguePolicy
from rlrecsys.recommenders.dialogue.simulator import MAX_TURNS
from rlrecsys.recommenders.dialogue.talk import ACTS, ASK, NO, RECOMMEND, UNSURE, YES, Move, Questions, Talk


class Turn(Settings):
    """What the recommender said. It is sent back as it came, and a question with its `answer`."""

    act: Literal["chat", "ask", "recommend"]
    attribute: str | None = Field(None, description="what a question is about")
    value: str | None = Field(None, description="to be confirmed; if null, the visitor is to name a value")
    answers: list[str] | None = Field(None, description="the possible answers")
    items: Annotated[list[int | str], Field(max_length=1000)] | None = Field(
        None, description="a list, best first"
    )
    answer: str | None = Field(None, description="the visitor's, or null if they do not know")

    @field_validator("answer", "value", mode="before")
    @classmethod
    def _as_text(cls, said: Any) -> Any:
        return (
            (YES if said else NO) if isinstance(said, bool) else str(said) if isinstance(said, int) else said
        )

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.act == "ask" and self.attribute is None:
            raise ValueError("a question needs its 'attribute'.")
        if self.act == "recommend" and self.items is None:
            raise ValueError("a list needs its 'items'.")
        if self.act != "ask" and self.answer is not None:
            raise ValueError("only a question has an 'answer'. A list that is sent back was turned down.")
        return self


class Transcript(Settings):
    turns: list[Turn] = Field([], max_length=MAX_TURNS, description="so far, oldest first")
    small_talk: bool = Field(False, description="the visitor's last words were small talk")


def conversational(policy: ShippedPolicy) -> DialoguePolicy:
    if not isinstance(policy, DialoguePolicy):
        raise InputError(f"a {policy.spec.algo} run holds no dialogues. Train one with --algo dialogue.")
    return policy


@torch.inference_mode()
def next_turn(
    policy: DialoguePolicy, encoder: LogEncoder, visitor: Observation, transcript: Transcript
) -> dict[str, Any]:
    """A `Turn` for one visitor. Its list is empty once nothing is left to offer."""
    questions, small_talk = policy.simulator.questions, torch.tensor([transcript.small_talk])
    logits, context = policy.opening(visitor.context, policy.past(visitor))
    talk = Talk.opened(logits, visitor.mask[:, : logits.shape[1]], context, len(questions), small_talk)
    for number, turn in enumerate(transcript.turns):
        try:
            question, answer = _numbers(questions, turn) if turn.act == "ask" else (0, UNSURE)
        except InputError as error:
            raise InputError(f"turn {number}: {error}") from None
        items = encoder.item_numbers(turn.items or ())[None]
        move = Move(
            torch.tensor([ACTS.index(turn.act)]),
            torch.tensor([question]),
            items.where(items < logits.shape[1], NO_ITEM),
        )
        talk = talk.after(questions, move, torch.tensor([answer]), small_talk)

    move = policy.hierarchy.speak(talk.view(questions, policy.config.shown, policy.config.turns))
    act = int(move.acts) if talk.mask.any() else RECOMMEND
    said: dict[str, Any] = {"act": ACTS[act]}
    if act == ASK:
        attribute, value, answers = questions.all[int(move.questions)]
        said |= {"attribute": attribute, "value": value, "answers": list(answers)}
    elif act == RECOMMEND:
        said["items"] = encoder.items.gather(move.items[move.items != NO_ITEM].numpy()).to_list()
    return said


def _numbers(questions: Questions, turn: Turn) -> tuple[int, int]:
    """Of the question and of its answer."""
    about = {one.value: number for number, one in enumerate(questions.all) if one.attribute == turn.attribute}
    if not about:
        raise InputError(unknown("attribute", str(turn.attribute), {one.attribute for one in questions.all}))
    if turn.value not in about:
        raise InputError(unknown("value", str(turn.value), filter(None, about)))
    number = about[turn.value]
    if turn.answer is None:
        return number, UNSURE
    return number, int(questions.firsts[number]) + _place(turn.answer, questions.all[number].answers)


def _place(answer: str, answers: Sequence[str]) -> int:
    if answer in answers:
        return answers.index(answer)
    folded = [one.casefold() for one in answers]
    if (loose := answer.strip().casefold()) not in folded:
        raise InputError(unknown("answer", answer[:60], answers))
    return folded.index(loose)
