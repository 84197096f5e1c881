"""A conversational recommender beside fixed ways of questioning, on the same simulated visitors."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from torch import Tensor

from rlrecsys.recommenders.dialogue.rules import Order, Rule
from rlrecsys.recommenders.dialogue.simulator import Callers, Simulator, Speaker

BASELINE = "maximum entropy"
RULES: dict[str, Order] = {
    "information gain": "information",
    BASELINE: "entropy",
    "random questions": "random",
}


class Contest(NamedTuple):
    """It becomes a table of the report."""

    title: str
    method: str
    scores: Mapping[str, Mapping[str, Tensor]]  # for each rival and metric, one value an episode
    baseline: str
    users: Tensor  # whose each episode is


def against_rules(
    own: dict[str, Speaker], simulator: Simulator, validation: Callers, visitors: Callers
) -> Contest:
    """The rules share the callers' opening belief, and are tuned on `validation`."""
    speakers, manners = dict(own), simulator.manners
    if len(simulator.questions):
        speakers |= {name: Rule.tuned(order, simulator, validation) for name, order in RULES.items()}
    speakers["no questions"] = Rule("random", math.inf)
    scores = {name: simulator.outcomes(speaker, visitors) for name, speaker in speakers.items()}
    method = (
        f"{len(visitors):,} simulated new visitors, each wanting the item of a held-out click. "
        f"{manners.error:.0%} of answers are wrong. A failure counts as {manners.turns} turns."
    ) + ("" if len(simulator.questions) else " Without --items there is nothing to ask about.")
    baseline = BASELINE if BASELINE in scores else "no questions"
    return Contest("Dialogues", method, scores, baseline, visitors.users)
