"""The tables that a policy brings to the report itself."""

from rlrecsys.agents.shipped import ShippedPolicy
from rlrecsys.data.dataset import Dataset
from rlrecsys.evaluation.results import Comparison


def contests(policy: ShippedPolicy, dataset: Dataset) -> dict[str, Comparison]:
    return {
        key: Comparison.of(source="simulated", **contest._asdict())
        for key, contest in policy.contests(dataset).items()
    }
