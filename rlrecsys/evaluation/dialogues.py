"""A conversational recommender beside fixed ways of questioning, on the same simulated visitors."""

import math

from rlrecsys.agents.dialogue.policy import JUDGES, DialoguePolicy
from rlrecsys.agents.dialogue.rules import Order, Rule
from rlrecsys.agents.dialogue.simulator import Speaker
from rlrecsys.agents.pasts import Clicks
from rlrecsys.agents.shipped import ShippedPolicy
from rlrecsys.core.seeding import generator_for
from rlrecsys.data.dataset import Dataset, Part
from rlrecsys.evaluation.results import Comparison

VISITORS = 4000
BASELINE = "maximum entropy"
RULES: dict[str, Order] = {
    "information gain": "information",
    BASELINE: "entropy",
    "random questions": "random",
}


def dialogues(policy: ShippedPolicy, dataset: Dataset) -> dict[str, Comparison]:
    """Nothing for a policy that holds none. The rules share its belief, and are tuned on validation."""
    if not isinstance(policy, DialoguePolicy):
        return {}
    simulator, generator = policy.simulator, generator_for(0, "dialogues")
    validation, test = (Clicks.among(dataset, dataset.parts == part) for part in (Part.VALIDATION, Part.TEST))
    judges, visitors = (
        policy.callers(validation, JUDGES, generator),
        policy.callers(test, VISITORS, generator),
    )
    speakers: dict[str, Speaker] = {policy.name: policy.hierarchy.speak}
    if len(simulator.questions):
        speakers |= {name: Rule.tuned(order, simulator, judges) for name, order in RULES.items()}
    speakers["no questions"] = Rule("random", math.inf)
    scores = {name: simulator.outcomes(speaker, visitors) for name, speaker in speakers.items()}
    method = (
        f"{VISITORS:,} simulated new visitors, each wanting the item of a held-out click. "
        f"{policy.config.error:.0%} of answers are wrong. A failure counts as {policy.config.turns} turns."
    ) + ("" if len(simulator.questions) else " Without --items there is nothing to ask about.")
    baseline = BASELINE if BASELINE in scores else "no questions"
    return {"dialogues": Comparison.of("Dialogues", "simulated", method, scores, baseline, visitors.users)}
