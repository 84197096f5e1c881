"""What a run found, as it is stored in `metrics.json`, printed and drawn."""

import json
from collections.abc import KeysView, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import BaseModel, ValidationError

from rlrecsys.core.errors import InputError
from rlrecsys.core.location import Location
from rlrecsys.core.settings import unknown
from rlrecsys.evaluation.intervals import Estimate, estimate
from rlrecsys.evaluation.off_policy.answers import Gate, OffPolicy

if TYPE_CHECKING:  # stored results are read without torch and Polars
    from polars import DataFrame
    from torch import Tensor

METRICS = "metrics.json"
Source = Literal["held-out", "simulated"]
PerUser = Mapping[str, "Tensor"]
"""For each metric, one value for each user or step. The first metric is the one that decides."""


class Comparison(BaseModel):
    """Policies side by side on the same users."""

    title: str
    source: Source
    method: str
    rows: dict[str, dict[str, Estimate]]
    baseline: str
    gains: dict[str, Estimate]
    """Each other row's paired difference from the baseline, in the first metric."""
    regrets: dict[str, Estimate] = {}
    """In a simulation, how far each row falls short of the best one."""

    @classmethod
    def of(
        cls, title: str, source: Source, method: str, scores: Mapping[str, PerUser], baseline: str,
        users: "Tensor | None" = None,
    ) -> "Comparison":  # fmt: skip
        rows = {
            name: {key: estimate(values, users) for key, values in row.items()}
            for name, row in scores.items()
        }
        metric = next(iter(scores[baseline]))
        differences = {
            name: row[metric] - scores[baseline][metric] for name, row in scores.items() if name != baseline
        }
        gains = {name: estimate(values, users) for name, values in differences.items()}
        best = scores[max(rows, key=lambda name: rows[name][metric].mean)][metric]
        regrets = {
            name: estimate(best - row[metric], users) for name, row in scores.items() if source == "simulated"
        }
        return cls(
            title=title,
            source=source,
            method=method,
            rows=rows,
            baseline=baseline,
            gains=gains,
            regrets=regrets,
        )

    @property
    def metrics(self) -> list[str]:
        return list(self.rows[self.baseline])

    def describe_gain(self, name: str) -> str:
        """One sentence on how a row stands to the baseline."""
        gain = self.gains[name]
        standing = "beats" if gain.above_zero else "is behind" if gain.below_zero else "cannot be told from"
        return f"{name} {standing} {self.baseline}: {gain:+.3f} {self.metrics[0]} ({self.source})."


class Calibration(BaseModel):
    """The user model's chances beside what happened, on held-out steps."""

    class Bin(BaseModel):
        predicted: float
        observed: Estimate

    class Survival(BaseModel):
        """The share of visits that go on after so many steps."""

        steps: int
        predicted: float
        observed: float

    class Return(BaseModel):
        """The share of visits that are followed by another within so many days."""

        days: float
        predicted: float
        observed: Estimate

    clicks: list[Bin]
    visit_length: list[Survival]
    returns: list[Return] = []


class Lists(BaseModel):
    """`count` lists of `size` items from each policy, for the same held-out decision points."""

    class Variety(BaseModel):
        coverage: float  # the share of the catalogue in any list
        overlap: float  # the share of one list that is in another
        popular: Estimate  # the share of a list from the most clicked tenth of the catalogue
        diversity: Estimate | None  # the mean cosine distance between two items of a list

    class Example(BaseModel):
        recent: list[str]
        lists: dict[str, list[str]]

    count: int
    size: int
    rows: dict[str, Variety]
    popular_among_clicks: float
    examples: list[Example]


class Gain(BaseModel):
    """Of the shipped policy over the supervised ranker, as a share: 0.2 is 20%."""

    estimate: float = 0
    low: float = 0
    high: float = 0
    evidence: str = "The supervised ranker itself ships."

    def __str__(self) -> str:
        return f"{self.estimate:+.0%} ({self.low:+.0%} to {self.high:+.0%})"


class Results(BaseModel):
    """What a run found. `algo` is the method that shipped, `verdict` says why, and `gain` by how much.

    Fields are attributes. `results[name]` and `dict(results)` give them as `evaluate --json` does.
    """

    algo: str
    """The policy in the bundle."""
    verdict: str
    comparisons: dict[str, Comparison]
    """Any of `visits`, `ranking`, `choices`, `clicks`, `leaving` and `returns`."""
    gain: Gain | None = None
    horizon_days: float = 0
    """Over which a user's reward was optimised. At 0 it is one visit."""
    effects: dict[str, Estimate] = {}
    """For each effect that the user model found, the share of it that real held-out users bear out."""
    curve: list[tuple[int, float]] = []
    """Steps trained, and the validation score."""
    curve_baselines: dict[str, float] = {}
    """The baseline's score by the same validation."""
    data: dict[str, Any] = {}
    off_policy: OffPolicy | None = None
    gate: Gate | None = None
    calibration: Calibration | None = None
    lists: Lists | None = None
    trials: list[dict[str, Any]] = []
    """One flat record for each trial of a sweep."""

    @property
    def policy_tables(self) -> list[Comparison]:
        """Those that have the shipped policy as a row. The first one decides."""
        return [table for table in self.comparisons.values() if self.algo in table.rows]

    @property
    def on_later_log(self) -> bool:
        return "rows_seen_in_training" in self.data

    def table(self, name: str) -> "DataFrame":
        """Return a table as a Polars frame, with `low` and `high` columns beside each estimate.

        `name` is a key of `comparisons`, such as `visits`, `ranking` or `returns`, or else `effects`,
        `curve`, `trials`, `lists`, `off_policy`, `calibration.clicks`, `calibration.visit_length` or
        `calibration.returns`.
        """
        from rlrecsys.evaluation.frames import frames_of

        if name not in (frames := frames_of(self)):
            raise InputError(unknown("table", name, frames))
        return frames[name]

    def keys(self) -> KeysView[str]:
        return type(self).model_fields.keys()

    def __contains__(self, name: object) -> bool:
        return name in type(self).model_fields

    def __getitem__(self, name: str) -> Any:
        return json.loads(self.model_dump_json(include={name}))[name]

    def _repr_html_(self) -> str:
        from rlrecsys.evaluation.report.page import render_for_notebook

        return render_for_notebook(self)


def read_results(run: str | Path) -> Results:
    try:
        return Results.model_validate_json((Location.of(run) / METRICS).read())
    except (OSError, ValidationError):
        raise InputError(f"{run} is not a finished run: it has no readable {METRICS}.") from None
