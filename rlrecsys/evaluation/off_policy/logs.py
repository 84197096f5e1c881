"""From a log's rows and a shipped policy to the arrays that estimators take."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
import torch

from rlrecsys.agents.shipped import ShippedPolicy
from rlrecsys.core.observation import NO_ITEM
from rlrecsys.core.sequences import Sequences
from rlrecsys.data.decision_points import DecisionPoints
from rlrecsys.data.schema.columns import LIST_RULES
from rlrecsys.data.schema.objective import numbers_in
from rlrecsys.data.sessions.grouping import changes
from rlrecsys.evaluation.off_policy.assessment import Assessment
from rlrecsys.evaluation.off_policy.impressions import Impressions
from rlrecsys.evaluation.off_policy.served import as_served
from rlrecsys.evaluation.off_policy.target import Target
from rlrecsys.evaluation.off_policy.weights import Propensities

COLUMNS = ("propensity", "conditional_propensity")
MOST_SLOTS = 100
"""Slots further down are left out."""
NO_PROPENSITIES = "the log has no propensity or conditional_propensity for what it showed"


@dataclass(frozen=True)
class BanditLog:
    """The steps of a log whose propensities are known."""

    impressions: Impressions
    propensities: Propensities
    clicks: np.ndarray  # [n, K] bool
    rows: np.ndarray  # [n, K]: the row of the table behind each slot, or -1
    rules: pl.Series | None = None  # [n]: those that a server made each list under

    @classmethod
    def of(
        cls, log: Sequences, table: pl.DataFrame, steps: np.ndarray, estimate: bool = False
    ) -> Self | None:
        """Among `steps` [S] bool. `table` has one row for each row of `log`."""
        if not steps.any():
            return None
        slots, row_steps = log.positions.numpy().clip(min=0), log.row_steps.numpy()
        chances = [numbers_in(table, name) for name in COLUMNS]
        if estimated := estimate and all(np.isnan(each).all() for each in chances):
            chances[0] = _frequencies(table["item"], log.positions.numpy())
        known = [steps & np.logical_and.reduceat(each > 0, log.row_offsets[:-1].numpy()) for each in chances]
        steps = max(known, key=np.sum)
        kept = np.flatnonzero(steps[row_steps] & (slots < MOST_SLOTS))
        if not len(kept):
            return None
        firsts = changes(row_steps[kept])
        rows = np.full((firsts.sum(), slots[kept].max() + 1), -1)
        rows[firsts.cumsum() - 1, slots[kept]] = kept
        shown, numbers = rows >= 0, row_steps[kept[firsts]]
        visits = log.ends.roll(1).cumsum(0).numpy()[numbers]
        rewards = log.rewards.double().numpy()[rows] * shown
        marginal, conditional = (
            np.where(shown, each[rows], 1) if usable[steps].all() else None
            for each, usable in zip(chances, known, strict=True)
        )
        return cls(
            Impressions(rewards, shown, log.step_users.numpy()[numbers], changes(visits)),
            Propensities(marginal, conditional, estimated),
            log.clicks.numpy()[rows] & shown,
            rows,
            table[LIST_RULES].gather(rows.max(1)) if LIST_RULES in table else None,
        )

    def assess(self, policy: ShippedPolicy, points: DecisionPoints, items: np.ndarray) -> Assessment:
        """`points` are those of the impressions, and `items` has the policy's number of each row's item."""
        shown = self.impressions.shown
        logged = np.where(shown, items[self.rows], NO_ITEM)
        if type(policy) is ShippedPolicy and self.rules is None:  # it is random, with chances that are known
            counts, allowed = points.allowed(torch.from_numpy(logged))
            target = Target.uniform(counts.numpy(), allowed.numpy(), shown)
        else:
            target = Target.choosing(
                as_served(policy, points, shown.shape[1], self.rules).numpy(), logged, shown
            )
        return Assessment(self.impressions, target, self.propensities)


def _frequencies(items: pl.Series, positions: np.ndarray) -> np.ndarray:
    """Each row's item's share of its slot, which is its propensity if β treated everyone alike."""
    share = pl.len().over("slot", "item") / pl.len().over("slot")
    rows = pl.DataFrame({"item": items, "slot": positions})
    return rows.select(pl.when(pl.col("slot") >= 0).then(share)).to_series().to_numpy()
