"""Axes for the report's charts, which are plain SVG and so cost no plotting library's start-up."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from rlrecsys.evaluation.intervals import Estimate

TICKS = 5


@dataclass(frozen=True)
class ChartAxis:
    ticks: list[float]

    @classmethod
    def over(cls, values: Iterable[float | Estimate]) -> Self:
        """Round ticks that span the values and their intervals."""
        ends = (each.model_dump().values() if isinstance(each, Estimate) else [each] for each in values)
        finite = [end for each in ends for end in each if end is not None and math.isfinite(end)] or [0.0]
        low, high = min(finite), max(finite)
        least = ((high - low) or abs(high) or 1) / TICKS
        power = 10.0 ** math.floor(math.log10(least))
        step = next(factor * power for factor in (1, 2, 5, 10, 20) if factor * power >= least)
        first = math.floor(low / step)
        return cls([step * count for count in range(first, max(math.ceil(high / step), first + 1) + 1)])

    def at(self, value: float, start: float = 0, stop: float = 100) -> float:
        """Where `value` lies when the axis is drawn from `start` to `stop`."""
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(start + share * (stop - start), 1)
