"""The questions that a catalogue allows, and the belief over the wanted item that their answers leave.

Shapes: B dialogues, N items, Q questions, O answers to any question, K items in a list.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

from rlrecsys.core.batch import Batch
from rlrecsys.core.observation import NO_ITEM
from rlrecsys.core.policy import MASKED, top_slates, without

ACTS = ("chat", "ask", "recommend")
CHAT, ASK, RECOMMEND = range(len(ACTS))
NO_GOAL = UNSURE = -1
YES, NO, OTHER = "yes", "no", "other"
LISTS_AHEAD = (1, 3, 10)
STATE_SIZE, QUESTION_SIZE = 7 + len(LISTS_AHEAD), 4


class Question(NamedTuple):
    attribute: str
    value: str | None  # to be confirmed; without one, the visitor is asked to name a value
    answers: tuple[str, ...]


class Questions:
    """For each attribute "which?", and for each of its values "this one?". `has` [N, V] follows `values`."""

    def __init__(self, values: Sequence[tuple[str, Sequence[str]]], has: Tensor, error: float) -> None:
        self.all: list[Question] = []
        truths = [torch.zeros((len(has), 0))]
        blocks = has.float().split([len(names) for _, names in values], 1) if values else ()
        for (attribute, names), block in zip(values, blocks, strict=True):
            named = torch.cat([block, 1 - block.amax(1, keepdim=True)], 1)
            self.all.append(
                Question(attribute, None, (*names, OTHER if OTHER not in names else f"({OTHER})"))
            )
            truths.append(named / named.sum(1, keepdim=True))  # of several values, any may be named
            if len(names) > 2:
                self.all += [Question(attribute, name, (YES, NO)) for name in names]
                truths.append(torch.stack([block, 1 - block], 2).flatten(1))
        truth = torch.cat(truths, 1)
        sizes = torch.tensor([len(question.answers) for question in self.all], dtype=torch.long)
        owners = torch.repeat_interleave(sizes)
        self.firsts = sizes.cumsum(0) - sizes
        self.members = (owners[:, None] == torch.arange(len(sizes))).float()
        self.open = torch.tensor([question.value is None for question in self.all], dtype=torch.bool)
        # P(answer | item) [N, O]. A mistaken answer is any of the others.
        self.chances = (1 - error) * truth + error * (1 - truth) / (sizes[owners] - 1)
        self.noise = torch.special.entr(self.chances) @ self.members  # [N, Q]
        # The last row, which UNSURE picks, says nothing.
        self.evidence = pad(self.chances.clamp(min=1e-4).log().T, (0, 0, 0, 1))

    def __len__(self) -> int:
        return len(self.all)

    def information(self, belief: Tensor, items: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Each answer's entropy, and how much of that is about the item [B, Q], under a belief on `items`."""
        if items is None:
            answers, noise = belief @ self.chances, belief @ self.noise
        else:
            answers, noise = ((belief[:, None] @ table[items])[:, 0] for table in (self.chances, self.noise))
        entropy = torch.special.entr(answers) @ self.members
        return entropy, (entropy - noise).clamp(min=0)


@dataclass
class Move(Batch):
    acts: Tensor  # [B] long
    questions: Tensor  # [B] long: read where the act is ASK
    items: Tensor  # [B, K] long: read where the act is RECOMMEND


@dataclass
class View(Batch):
    """What a speaker goes by. Its size does not depend on the catalogue's."""

    state: Tensor  # [B, STATE_SIZE]
    context: Tensor  # [B, F]
    questions: Tensor  # [B, Q, QUESTION_SIZE]: entropy, information, the same among the likeliest, open
    free: Tensor  # [B, Q] bool: not asked yet
    items: Tensor  # [B, K] long: the next list
    chance: Tensor  # [B]: that the wanted item is on it
    small_talk: Tensor  # [B] bool
    goals: Tensor  # [B] long: the act whose goal is not met yet, or NO_GOAL


@dataclass
class Talk(Batch):
    """Dialogues so far."""

    logits: Tensor  # [B, N]: the log-chance of being wanted, but for a constant
    mask: Tensor  # [B, N] bool: may still be offered
    context: Tensor  # [B, F]
    asked: Tensor  # [B, Q] bool
    counts: Tensor  # [B, 3] long: of each act
    small_talk: Tensor  # [B] bool: the visitor's last words were
    goals: Tensor  # [B] long

    @classmethod
    def opened(
        cls, logits: Tensor, mask: Tensor, context: Tensor, questions: int, small_talk: Tensor
    ) -> Self:
        counts = torch.zeros((len(mask), len(ACTS)), dtype=torch.long)
        asked = torch.zeros((len(mask), questions), dtype=torch.bool)
        return cls(logits, mask, context, asked, counts, small_talk, counts[:, 0] + NO_GOAL)

    def after(self, questions: Questions, move: Move, answers: Tensor, small_talk: Tensor) -> "Talk":
        """Bayes' rule for `answers` [B]. A list that the dialogue outlives did not hold the wanted item.

        The goal of asking lasts until there is an answer, and that of chatting while the visitor chats.
        """
        asks, offers = move.acts == ASK, move.acts == RECOMMEND
        unmet = torch.where(small_talk, move.acts == CHAT, asks & (answers == UNSURE))
        return Talk(
            self.logits + questions.evidence[answers.where(asks, UNSURE)],
            without(self.mask, move.items.where(offers[:, None], NO_ITEM)),
            self.context,
            self.asked | (asks[:, None] & (move.questions[:, None] == torch.arange(len(questions)))),
            self.counts + one_hot(move.acts, len(ACTS)),
            small_talk,
            move.acts.where(unmet, NO_GOAL),
        )

    def view(self, questions: Questions, k: int, turns: int) -> View:
        belief = (self.logits.masked_fill(~self.mask, MASKED).softmax(1) * self.mask).hardshrink(1e-12)
        top = top_slates(belief, self.mask, k * LISTS_AHEAD[-1])
        ahead = top.scores.cumsum(1)[:, [k * lists - 1 for lists in LISTS_AHEAD]]
        entropy, information = questions.information(belief)
        shares = top.scores / ahead[:, -1:].clamp(min=1e-9)
        _, among_top = questions.information(shares, top.choices.clamp(min=0))
        free = ~self.asked
        best = pad(information * free, (0, 1)).amax(1)
        facts = [
            (self.counts.sum(1) / turns).clamp(max=1),
            self.small_talk,
            best,
            (best + 0.01).log() / 2,
            (ahead[:, 0] + 0.01).log() / 2,
        ]
        return View(
            state=torch.cat([torch.stack(facts, 1), self.counts[:, ASK:].clamp(max=turns) / 10, ahead], 1),
            context=self.context,
            questions=torch.stack([entropy, information, among_top, questions.open.expand_as(free)], 2),
            free=free,
            items=top.choices[:, :k],
            chance=ahead[:, 0],
            small_talk=self.small_talk,
            goals=self.goals.where((self.goals != ASK) | free.any(1), NO_GOAL),
        )
