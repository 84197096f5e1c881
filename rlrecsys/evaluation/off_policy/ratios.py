"""Every estimator is a sum of ratios of sums, so one matrix product resamples it."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.special import ndtr, stdtrit

from rlrecsys.evaluation.intervals import Estimate

RESAMPLES = 1000


@dataclass(frozen=True)
class Ratios:
    """Σ_j (Σ_g numerators[g, j] / Σ_g denominators[g, j]). Differences are paired, group by group."""

    numerators: np.ndarray  # [G, J]
    denominators: np.ndarray  # [G, J]

    def __add__(self, other: "Ratios") -> "Ratios":
        return Ratios(
            np.hstack([self.numerators, other.numerators]), np.hstack([self.denominators, other.denominators])
        )

    def __mul__(self, factor: float) -> "Ratios":
        return Ratios(factor * self.numerators, self.denominators)

    def __sub__(self, other: "Ratios") -> "Ratios":
        return self + other * -1

    @property
    def value(self) -> float:
        return float(self._counting(np.ones((1, len(self.numerators))))[0])

    def estimate(self, resamples: int = RESAMPLES, per: "Ratios | None" = None) -> Estimate:
        """With a 95% percentile bootstrap interval, widened as Student's is where groups are few.

        With `per`, it is a share of the size of that value, which is resampled with it.
        """
        groups, mean = len(self.numerators), self.value / (abs(per.value) if per else 1)
        if groups < 2:
            return Estimate(mean=mean, low=None, high=None)
        tail = ndtr(stdtrit(groups - 1, 0.025) * np.sqrt(groups / (groups - 1)))
        draws = _draws(groups, resamples)
        sizes = np.abs(per._counting(draws)).clip(1e-12) if per else 1
        low, high = np.quantile(self._counting(draws) / sizes, [tail, 1 - tail])
        return Estimate(mean=mean, low=low, high=high)

    def _counting(self, counts: np.ndarray) -> np.ndarray:
        """The value with each group counted `counts` [R, G] times. A ratio with no weight adds nothing."""
        above, below = counts @ self.numerators, counts @ self.denominators
        return np.divide(above, below, out=np.zeros_like(above), where=below != 0).sum(1)


@lru_cache(maxsize=2)
def _draws(groups: int, resamples: int) -> np.ndarray:
    """How often each resample draws each group [R, G]."""
    drawn = np.random.default_rng(0).integers(groups, size=(resamples, groups))
    cells = drawn + groups * np.arange(resamples)[:, None]
    return np.bincount(cells.ravel(), minlength=cells.size).reshape(cells.shape).astype(float)
