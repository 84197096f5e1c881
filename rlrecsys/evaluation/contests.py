"""The table of the report for a policy that does more than rank."""

from rlrecsys.agents.shipped import ShippedPolicy
from rlrecsys.data.dataset import Dataset
from rlrecsys.evaluation.results import Comparison
from rlrecsys.recommenders.dialogue.policy import DialoguePolicy


def contests(policy: ShippedPolicy, dataset: Dataset) -> dict[str, Comparison]:
    if not isinstance(policy, DialoguePolicy):
        return {}
    return {"dialogues": Comparison.of(source="simulated", **policy.contest(dataset)._asdict())}
