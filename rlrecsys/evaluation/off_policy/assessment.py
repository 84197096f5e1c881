"""One policy on one log: which estimators the log supports, and which of them to believe."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rlrecsys.evaluation.intervals import Estimate
from rlrecsys.evaluation.off_policy import estimators, sequential
from rlrecsys.evaluation.off_policy.estimators import Predictions
from rlrecsys.evaluation.off_policy.impressions import Impressions
from rlrecsys.evaluation.off_policy.ratios import Ratios
from rlrecsys.evaluation.off_policy.support import Support, check_support
from rlrecsys.evaluation.off_policy.target import Target
from rlrecsys.evaluation.off_policy.value_model import fit_q, fit_rewards
from rlrecsys.evaluation.off_policy.weights import Propensities, Weighting, Weightings, weightings

AMPLE_SAMPLES, SLIGHT_MISSING = 1000, 0.02
"""With support like this, a narrower interval is not worth an assumption."""
SIMPLE_SLOTS = "slots affect each other only in simple ways"
NO_SLATE_CHANCES = "following a visit takes a conditional_propensity for every slot"


@dataclass(frozen=True)
class Reading:
    """A way to an answer. The first weighting gives the estimate, and the interval spans them all."""

    weightings: tuple[Weighting, ...]
    support: Support
    assumes: str | None = None


@dataclass(frozen=True)
class Assessment:
    log: Impressions
    target: Target
    propensities: Propensities

    @cached_property
    def weightings(self) -> Weightings:
        return weightings(self.target, self.propensities, self.log.shown)

    @cached_property
    def reward_model(self) -> Predictions:
        return fit_rewards(self.log, self.target)

    @cached_property
    def q_model(self) -> Predictions:
        return fit_q(self.log, self.target, self.reward_model)

    @cached_property
    def impression_readings(self) -> list[Reading]:
        """By whole slates, and slot by slot. Alone, either estimator by slot can be confidently wrong."""
        kinds = self.weightings
        readings = [Reading((kinds.whole,), self.impression_support(kinds.whole))] if kinds.whole else []
        if kinds.additive and kinds.independent:
            both = (kinds.additive, kinds.independent)
            support = self.impression_support(kinds.independent)
            readings.append(Reading(both if _slots_compete(self.log) else both[::-1], support, SIMPLE_SLOTS))
        return readings

    @cached_property
    def episode_readings(self) -> list[Reading]:
        """By whole slates only, since the error of an assumption would multiply along a visit."""
        whole = self.weightings.whole
        return [
            Reading((whole,), self.episode_support(whole))
            if whole
            else Reading((), Support(0, 1, NO_SLATE_CHANCES))
        ]

    def impression_support(self, weighting: Weighting) -> Support:
        rewarded = self.log.rewards.any(1).mean()
        return check_support(self.log, weighting.weights, weighting.expected, rewarded, "impressions")

    def episode_support(self, weighting: Weighting) -> Support:
        log = self.log
        rewarded = np.logical_or.reduceat(log.rewards.any(1), np.flatnonzero(log.opens)).mean()
        final = sequential.final_weights(log, weighting.weights)
        return check_support(log, final, log.closes[:, None], rewarded, "visits")

    def impression_value(self, weighting: Weighting) -> Ratios:
        if weighting is self.weightings.additive:
            # These weights can sum to nothing, and are too rough to undo the errors of a model of items.
            log = self.log
            usual = log.shown * log.rewards.sum(0) / log.shown.sum(0).clip(min=1)
            return estimators.doubly_robust(log, weighting.weights, Predictions(usual, usual))
        return estimators.weighted_doubly_robust(self.log, weighting.weights, self.reward_model)

    def episode_value(self, weighting: Weighting) -> Ratios:
        return sequential.weighted_doubly_robust(self.log, weighting.weights, self.q_model)


def most_credible(supports: Sequence[Support]) -> int:
    """The first with ample support, or failing that the best supported."""

    def credit(index: int) -> tuple[bool, float, float]:
        support = supports[index]
        return (
            not support.objection,
            -max(support.missing, SLIGHT_MISSING),
            min(support.samples, AMPLE_SAMPLES),
        )

    return max(range(len(supports)), key=credit)


def spanning(values: Sequence[Ratios], margin: float) -> Estimate:
    """The first value, with an interval that holds those of all the values and a `margin` more."""
    estimates = [value.estimate() for value in values]
    ends = [end for each in estimates for end in (each.low, each.high) if end is not None]
    return Estimate(mean=estimates[0].mean, low=min(ends) - margin, high=max(ends) + margin)


def _slots_compete(log: Impressions) -> bool:
    """Whether two slots of a list earn together less than half as often as they would by chance."""
    earning, sizes = (log.rewards != 0).sum(1), log.shown.sum(1)
    by_chance = (earning.sum() / sizes.sum()) ** 2 * (sizes * (sizes - 1)).sum()
    return bool((earning * (earning - 1)).sum() < by_chance / 2)
