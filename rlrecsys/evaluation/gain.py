"""A policy's gain over the supervised ranker, as a share, with all that is uncertain about it."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rlrecsys.evaluation.intervals import Estimate
from rlrecsys.evaluation.results import Comparison, Gain

RANKERS = ("click-greedy", "r4ba")
LARGEST = 100
"""Over a baseline that earns next to nothing, a ratio is only noise."""
FORM_SHARES, FORM_FLOOR = (0.35, 0.5), 0.03
"""What a simulator may miss by its form alone: shares of the log of the ratio that it finds, and a floor.

They hold the errors on the development worlds. Shrunken effects more often make a gain too small.
"""


class Doubt(NamedTuple):
    """Of one effect's size."""

    at_end: float  # the gain at one end of its interval
    reach: float  # how far the other end is, beside that


def gain_in(tables: Mapping[str, Comparison], algo: str) -> Gain:
    """By the first table that sets `algo` against a supervised ranker."""
    for table in tables.values():
        if table.baseline in RANKERS and algo in table.gains:
            evidence = f"It rests on {table.metrics[0]} ({table.source}). {table.method}"
            return measured_gain(table, algo, evidence)
    return Gain()


def measured_gain(table: Comparison, name: str, evidence: str) -> Gain:
    """With the table's own interval, which holds the luck of its users and nothing else."""
    baseline, gain = table.rows[table.baseline][table.metrics[0]], table.gains[name]
    size = max(abs(baseline.mean), abs(gain.mean) / LARGEST) or math.inf
    share = gain.mean / size
    margin = math.hypot(_margin(gain), share * _margin(baseline)) / size
    low = share - margin
    if gain.above_zero:  # the delta method fails for a baseline near zero
        low = max(low, (gain.mean - _margin(gain)) / (size + _margin(baseline)))
    return Gain(estimate=share, low=low, high=share + margin, evidence=evidence)


def simulated_gain(table: Comparison, name: str, doubts: Sequence[Doubt], evidence: str) -> Gain:
    """The luck of the draws, the `doubts` and the simulator's form are independent errors of the log."""
    gain = measured_gain(table, name, evidence)
    centre = _log_ratio(gain.estimate)
    shifts = [(_log_ratio(gain.low) - centre, _log_ratio(gain.high) - centre)]
    for at_end, reach in doubts:
        shift = _log_ratio(at_end) - centre
        shifts.append((min(shift, -reach * shift), max(shift, -reach * shift)))
    shifts.append((FORM_SHARES[0] * abs(centre) + FORM_FLOOR, FORM_SHARES[1] * abs(centre) + FORM_FLOOR))
    below, above = (math.hypot(*ends) for ends in zip(*shifts, strict=True))
    return gain.model_copy(update={"low": math.expm1(centre - below), "high": math.expm1(centre + above)})


def _log_ratio(share: float) -> float:
    return math.log1p(max(share, -0.99))


def _margin(estimate: Estimate) -> float:
    return abs(estimate.mean) if estimate.high is None else estimate.high - estimate.mean
