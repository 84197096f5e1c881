"""Many methods on the same held-out steps: how well each ranks, what its lists hold, and what it costs."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from rlrecsys.agents.shipped import ShippedPolicy
from rlrecsys.core.observation import NO_ITEM
from rlrecsys.evaluation.intervals import Estimate, estimate
from rlrecsys.evaluation.ranking import HeldOut, ranking_metrics
from rlrecsys.evaluation.results import Comparison


@dataclass(frozen=True)
class Entry:
    """One method's lists. The method itself need not be kept."""

    lists: Tensor  # [B, k]
    fit_seconds: float
    list_seconds: float

    @classmethod
    def of(cls, policy: ShippedPolicy, test: HeldOut, fit_seconds: float) -> Self:
        began = time.perf_counter()
        lists = test.decision_points.slates(policy, max(test.cutoffs))
        return cls(lists, fit_seconds, (time.perf_counter() - began) / len(lists))


def leaderboard(test: HeldOut, entries: Mapping[str, Entry], baseline: str) -> dict[str, Comparison]:
    """Two tables, with the most accurate first."""
    scores = {name: test.score_at(entry.lists, test.cutoffs) for name, entry in entries.items()}
    order = sorted(scores, key=lambda name: -float(next(iter(scores[name].values())).mean()))
    accuracy = test.comparison({name: scores[name] for name in order}, baseline)
    k, users = test.cutoffs[0], test.sequences.step_users[test.steps]
    taken = test.sequences.history(test.steps[:, None])[:, 0]
    taken.items[~taken.clicks] = NO_ITEM
    again = test.had_before(taken.items)
    kinds = {"repeated": taken.items.where(again, NO_ITEM), "new": taken.items.where(~again, NO_ITEM)}
    present = {kind: (truth != NO_ITEM).any(1) for kind, truth in kinds.items()}

    def details(entry: Entry) -> dict[str, Estimate]:
        lists = entry.lists[:, :k]
        recalls = {
            kind: estimate(ranking_metrics(lists[rows], kinds[kind][rows])[f"recall@{k}"], users[rows])
            for kind, rows in present.items()
            if rows.any()
        }
        facts = {
            "coverage": len(torch.unique(lists[lists != NO_ITEM])) / len(test.encoder.items),
            "fit, s": entry.fit_seconds,
            "a list, ms": 1000 * entry.list_seconds,
        }
        return recalls | {name: Estimate(mean=value, low=None, high=None) for name, value in facts.items()}

    method = (
        f"Recall@{k} of items that the user had met before ({int(present['repeated'].sum()):,} steps) and "
        f"had not ({int(present['new'].sum()):,}). Coverage is the share of the catalogue in any list. "
        "Times are by the clock, and lists are made in batches."
    )
    rows = {name: details(entries[name]) for name in order}
    return {
        "ranking": accuracy.model_copy(update={"title": "Leaderboard"}),
        "details": accuracy.model_copy(
            update={"title": "Repeats, coverage and time", "method": method, "rows": rows, "gains": {}}
        ),
    }
