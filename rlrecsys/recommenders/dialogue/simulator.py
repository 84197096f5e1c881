"""Simulated visitors, each of whom wants one item and answers questions about it with mistakes.

Reward: 20 for the list that holds the item, and −1 a turn (Casanueva et al., arXiv 1711.11023). A visitor
who leaves costs every turn that was left, so that nothing is gained by driving one away.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from rlrecsys.core.batch import Batch
from rlrecsys.core.settings import Settings
from rlrecsys.recommenders.dialogue.talk import ASK, CHAT, RECOMMEND, UNSURE, Move, Questions, Talk, View

SUCCESS, MAX_TURNS = 20, 100
Speaker = Callable[[View, torch.Generator], Move]


class Manners(Settings):
    """How dialogues go. A log does not record this, so these are assumptions."""

    turns: PositiveInt = Field(25, le=MAX_TURNS, description="after which a dialogue has failed")
    shown: PositiveInt = Field(5, le=100, description="items in a list")
    error: float = Field(0.15, ge=0, lt=0.5, description="the chance that an answer is wrong")
    unsure: float = Field(0.1, ge=0, le=1, description="the chance of no answer")
    small_talk: float = Field(
        0.1, ge=0, lt=1, description="the chance, each turn, that the visitor makes some"
    )
    offence: float = Field(0.3, ge=0, le=1, description="the chance of leaving when it is ignored")


@dataclass
class Callers(Batch):
    """Visitors with their luck drawn beforehand, so that every speaker meets the same ones."""

    wanted: Tensor  # [B] long; an item past those on offer can never be found
    users: Tensor  # [B] long: whose click that was
    logits: Tensor  # [B, N]: the belief before the first word
    context: Tensor  # [B, F]
    luck: Tensor  # [B, T + 1, 4]


@dataclass
class DialogueStep(Batch):
    """One turn of the dialogues that are still going."""

    dialogues: Tensor  # [n] long
    view: View
    move: Move
    hidden: Tensor  # [n, 2]: the wanted item's log-rank, and whether it is on the next list; for critics only
    reward: Tensor  # [n]
    progress: Tensor  # [n]: the fall in that log-rank, which is the internal critic's reward
    goes_on: Tensor  # [n] bool: the same goal holds for the next turn


@dataclass(frozen=True)
class Simulator:
    questions: Questions
    manners: Manners

    @torch.no_grad()
    def play(self, speaker: Speaker, callers: Callers, generator: torch.Generator) -> Iterator[DialogueStep]:
        manners, dialogues = self.manners, torch.arange(len(callers))
        chatty = callers.luck[:, -1, 0] < manners.small_talk
        everything = torch.ones_like(callers.logits, dtype=torch.bool)
        talk = Talk.opened(callers.logits, everything, callers.context, len(self.questions), chatty)
        rank = _log_rank(talk, callers.wanted)
        for turn in range(manners.turns):
            wanted = callers.wanted[dialogues]
            chat_luck, leave_luck, sure_luck, answer_luck = callers.luck[dialogues, turn].unbind(1)
            view = talk.view(self.questions, manners.shown, manners.turns)
            move, listed = speaker(view, generator), (view.items == wanted[:, None]).any(1)
            left = talk.small_talk & (move.acts != CHAT) & (leave_luck < manners.offence)
            found = (move.acts == RECOMMEND) & listed & ~left
            answers = self._answers(move, wanted, answer_luck).where(sure_luck >= manners.unsure, UNSURE)
            talk = talk.after(self.questions, move, answers, chat_luck < manners.small_talk)
            reward = SUCCESS * found - torch.where(left, manners.turns - turn, 1.0)
            going, before, rank = ~(found | left), rank, _log_rank(talk, wanted)
            hidden = torch.stack([before / 4, listed], 1)
            yield DialogueStep(
                dialogues, view, move, hidden, reward, before - rank, going & (talk.goals == move.acts)
            )
            if not going.any():
                return
            talk, dialogues, rank = talk[going], dialogues[going], rank[going]

    def outcomes(self, speaker: Speaker, callers: Callers) -> dict[str, Tensor]:
        """For each dialogue. One that fails counts as all the turns allowed."""
        reward, success = torch.zeros((2, len(callers)))
        for turn in self.play(speaker, callers, torch.Generator().manual_seed(0)):
            reward[turn.dialogues] += turn.reward
            success[turn.dialogues] += turn.reward > 0
        return {"reward": reward, "success": success, "turns": SUCCESS * success - reward}

    def _answers(self, move: Move, wanted: Tensor, luck: Tensor) -> Tensor:
        questions = self.questions
        if not (asks := move.acts == ASK).any():
            return torch.full_like(wanted, UNSURE)
        chances = questions.chances[wanted.clamp(max=len(questions.chances) - 1)]
        sums = (chances * questions.members.T[move.questions * asks]).cumsum(1)
        return (sums <= luck[:, None] * sums[:, -1:]).sum(1)


def _log_rank(talk: Talk, wanted: Tensor) -> Tensor:
    own = talk.logits.gather(1, wanted.clamp(max=talk.logits.shape[1] - 1)[:, None])
    return ((talk.logits > own) & talk.mask).count_nonzero(1).log1p()
