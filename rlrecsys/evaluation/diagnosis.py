"""What `train` adds to the report from the test rows, before the policy is brought up to date on them."""

from collections.abc import Mapping
from typing import Any

import torch

from rlrecsys.agents.shipped import ShippedPolicy
from rlrecsys.core.seeding import generator_for
from rlrecsys.data.dataset import Dataset, Part
from rlrecsys.data.decision_points import DecisionPoints
from rlrecsys.evaluation.calibration import calibration
from rlrecsys.evaluation.off_policy.answers import LOGGING, OffPolicy
from rlrecsys.evaluation.off_policy.gate import gate
from rlrecsys.evaluation.off_policy.logs import NO_PROPENSITIES, BanditLog
from rlrecsys.evaluation.off_policy.summary import summarise
from rlrecsys.evaluation.variety import describe_lists
from rlrecsys.models.effects.model import EffectsModel
from rlrecsys.models.user.model import UserModel

STEPS = 30_000
"""About how many test steps are replayed off-policy, at most."""


def diagnose(
    dataset: Dataset,
    model: UserModel | EffectsModel,
    policies: Mapping[str, ShippedPolicy],
    shipped: str,
    k: int,
) -> dict[str, Any]:
    """Fields of `Results`."""
    return {
        "calibration": calibration(model, dataset),
        "lists": describe_lists(dataset, policies, shipped, model.vectors.detach(), k),
        **replayed_off_policy(dataset, policies[shipped]),
    }


def replayed_off_policy(dataset: Dataset, policy: ShippedPolicy) -> dict[str, Any]:
    sequences, tested = dataset.sequences, dataset.parts == Part.TEST
    users = torch.rand(sequences.user_count, generator=generator_for(0, "off-policy")) < STEPS / tested.sum()
    log = BanditLog.of(sequences, dataset.table, (tested & users[sequences.step_users]).numpy())
    if log is None:
        return {"off_policy": OffPolicy(reason=NO_PROPENSITIES)}
    points = DecisionPoints.before(sequences.row_steps[log.rows.max(1)], sequences, dataset.encoder)
    assessment = log.assess(policy, points, sequences.items.numpy())
    return {"off_policy": summarise(assessment, log.clicks), "gate": gate(assessment, None, LOGGING)}
