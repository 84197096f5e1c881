"""How much of an effect in a user model real held-out users bear out as caused.

A click is a poor witness, since it also says who the user is. Two tests do not rest on the model's form:

- Instrument. What was shown, less what the site showed on average at that moment, moves clicks by chance.
  If clicking an item has an effect, then so has showing it, in proportion to its chance of a click.
- Placebo. A later click cannot change an earlier one, while a lasting taste explains both alike.

Each gives a share, where 1 is all of the effect. Its lower end is above 0 only if confounding is ruled out.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from rlrecsys.evaluation.intervals import Estimate, Z

FEWEST, WIDEST = 20, 9.0


class Slope(NamedTuple):
    mean: float
    error: float


@dataclass(frozen=True)
class Outcomes:
    """n held-out events that a model gave a chance, and what one effect added to the log-odds of each."""

    happened: Tensor
    chances: Tensor
    users: Tensor
    strata: Tensor  # [n, J] long: the moment, told in J ways
    effects: Tensor

    def exceed(self, slightest: float) -> bool:
        """Whether the effect's standard deviation in log-odds is more than that."""
        if min(self.happened.sum(), (1 - self.happened).sum()) < FEWEST:
            return False
        return bool(centred(self._moved, self.strata).std() > slightest * self._weights.mean())

    def share_by_instrument(self, instruments: Tensor, latent: bool = True) -> Estimate:
        """`instruments` [n] are what the effect would be, were the clicks drawn blindly from the lists.

        It must show in what the model leaves unexplained, which allows for a site that knows its users. Where
        `latent` classes bear on the outcome, their errors could hide its own, so it must show in the bare
        outcomes too.
        """
        instruments = centred(instruments, self.strata)
        bare = self._slope(instruments, centred(self.happened, self.strata), self._moved)
        adjusted = self._slope(instruments, self.happened - self.chances + self._moved, self._moved)
        bare = bare if latent else adjusted
        # More than all of it when merely shown is a sign that the model allowed for too little.
        excess = max(0, adjusted.mean - self._own.mean - Z * adjusted.error)
        slopes = bare, adjusted, Slope(self._own.mean - excess, self._own.error)
        mean = min(slopes[2].mean, adjusted.mean + adjusted.error, bare.mean + Z * bare.error)
        return self._share(mean, min(slope.mean - Z * slope.error for slope in slopes))

    def share_by_placebo(self, placebos: Tensor, suspect: float) -> Estimate:
        """`placebos` [n] are what the effect would have been, had the later clicks come first.

        A lasting taste could mimic the share `suspect` of it.
        """
        moved = (self.chances.logit(1e-6) + placebos).sigmoid() - self.chances
        early = (
            self._slope(self._scores(placebos), self.happened - self.chances, moved)
            if suspect and placebos.any()
            else Slope(0, 0)
        )
        mean = self._own.mean - suspect * max(0, early.mean)
        return self._share(mean, mean - Z * math.hypot(self._own.error, suspect * early.error))

    def _share(self, mean: float, low: float) -> Estimate:
        ends = torch.tensor([mean, low, self._own.mean + Z * self._own.error])
        mean, low, high = ends.nan_to_num(-WIDEST).clamp(-WIDEST, WIDEST).tolist()
        return Estimate(mean=mean, low=low, high=high)

    def _slope(self, instruments: Tensor, outcomes: Tensor, causes: Tensor) -> Slope:
        """By two-stage least squares, with each user as one draw."""
        instruments = instruments.double()
        if not (reach := float(instruments @ causes.double())):
            return Slope(0, math.inf)
        scatter = self.users.bincount(instruments * (self.happened - self.chances)).norm()
        return Slope(float(instruments @ outcomes.double()) / reach, float(scatter) / abs(reach))

    def _scores(self, effects: Tensor) -> Tensor:
        return self._weights * centred(odds_added(effects), self.strata, self._weights)

    @cached_property
    def _own(self) -> Slope:
        """Where the click is taken at face value."""
        return self._slope(
            self._scores(self.effects), self.happened - self.chances + self._moved, self._moved
        )

    @cached_property
    def _moved(self) -> Tensor:
        return self.chances - (self.chances.logit(1e-6) - self.effects).sigmoid()

    @cached_property
    def _weights(self) -> Tensor:
        without = self.chances - self._moved
        return without * (1 - without)


def centred(values: Tensor, strata: Tensor, weights: Tensor | None = None) -> Tensor:
    """Less their mean in each stratum [n, J], by backfitting."""
    weights = torch.ones_like(values) if weights is None else weights
    for cells in strata.T.repeat(2, 1):
        values = values - (cells.bincount(values * weights) / cells.bincount(weights).clamp(min=1e-9))[cells]
    return values


def odds_added(effects: Tensor) -> Tensor:
    """The share by which the odds rise, which unlike their log can be averaged over draws."""
    return effects.clamp(-3, 3).expm1()


def credit(share: Estimate) -> float:
    """What a simulator multiplies the effect by."""
    return min(share.mean, 1) if share.above_zero else 0.0
