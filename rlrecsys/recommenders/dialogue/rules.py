"""Ways to question a visitor that need no learning. They are the baselines, and the first teacher."""

from dataclasses import dataclass
from typing import Literal, Self

import torch
from torch.nn.functional import pad

from rlrecsys.core.policy import MASKED, uniform_like
from rlrecsys.recommenders.dialogue.simulator import Callers, Simulator
from rlrecsys.recommenders.dialogue.talk import ASK, CHAT, RECOMMEND, Move, View

Order = Literal["random", "entropy", "information"]
THRESHOLDS = (0.5, 1, 1.5, 2, 3, 5, 10)


@dataclass(frozen=True)
class Rule:
    """Answers small talk, and asks while a question's nats exceed `threshold` × the next list's chance."""

    order: Order
    threshold: float

    @classmethod
    def tuned(cls, order: Order, simulator: Simulator, callers: Callers) -> Self:
        rules = [cls(order, threshold) for threshold in THRESHOLDS]
        return max(rules, key=lambda rule: float(simulator.outcomes(rule, callers)["reward"].mean()))

    def __call__(self, view: View, generator: torch.Generator) -> Move:
        entropy, information = view.questions[..., 0], view.questions[..., 1] * view.free
        criteria = {
            "random": uniform_like(entropy, generator),
            "entropy": entropy,
            "information": information,
        }
        questions = pad(criteria[self.order].masked_fill(~view.free, MASKED), (0, 1), value=MASKED).argmax(1)
        if self.order == "random":
            expected = information.sum(1) / view.free.sum(1).clamp(min=1)
        else:
            expected = pad(information, (0, 1)).gather(1, questions[:, None])[:, 0]
        acts = torch.where(expected > self.threshold * view.chance, ASK, RECOMMEND)
        return Move(acts.where(~view.small_talk, CHAT), questions, view.items)
