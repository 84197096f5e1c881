"""Means with 95% intervals, in which users are the independent units."""

import math
from typing import TYPE_CHECKING

from pydantic import BaseModel

if TYPE_CHECKING:  # stored results are read without torch and SciPy
    from torch import Tensor

Z = 1.96


class Estimate(BaseModel):
    """`low` and `high` are None where a single user allows no interval."""

    mean: float
    low: float | None
    high: float | None

    @property
    def above_zero(self) -> bool:
        return self.low is not None and self.low > 0

    @property
    def below_zero(self) -> bool:
        return self.high is not None and self.high < 0

    def span(self, spec: str) -> str:
        """With both ends, for an interval that need not be symmetric."""
        ends = "" if self.high is None else f" ({self.low:{spec}} to {self.high:{spec}})"
        return f"{self.mean:{spec}}{ends}"

    def __format__(self, spec: str) -> str:
        margin = "" if self.high is None else f" ± {self.high - self.mean:{spec.lstrip('+')}}"
        return f"{self.mean:{spec}}{margin}"


def estimate(values: "Tensor", users: "Tensor | None" = None) -> Estimate:
    """The mean of `values`. Those of one user count as one draw, since they are not independent."""
    from scipy.special import stdtrit

    values = values.double()
    mean = float(values.mean())
    deviations = values - mean
    if users is not None:
        deviations = users.unique(return_inverse=True)[1].bincount(deviations)
    count = len(deviations)
    if count < 2:
        return Estimate(mean=mean, low=None, high=None)
    error = math.sqrt(float(deviations.square().sum()) * count / (count - 1)) / len(values)
    margin = float(stdtrit(count - 1, 0.975)) * error
    return Estimate(mean=mean, low=mean - margin, high=mean + margin)
