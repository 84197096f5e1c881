"""One policy on one log: which estimators the log supports, and which of them to believe."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rlrecsys.evaluation.intervals import Estimate
from rlrecsys.evaluation.off_policy import estimators, sequential
from rlrecsys.evaluation.off_policy.answers import Answer, OffPolicy
from rlrecsys.evaluation.off_policy.bound import lower_bound
from rlrecsys.evaluation.off_policy.estimators import Predictions
from rlrecsys.evaluation.off_policy.impressions import Impressions
from rlrecsys.evaluation.off_policy.ratios import Ratios
from rlrecsys.evaluation.off_policy.support import Support, check_support
from rlrecsys.evaluation.off_policy.target import Target
from rlrecsys.evaluation.off_policy.value_model import fit_q, fit_rewards
from rlrecsys.evaluation.off_policy.weights import Propensities, Weighting, weightings

AMPLE_SAMPLES, SLIGHT_MISSING = 1000, 0.02
"""With support like this, a narrower interval is not worth a further assumption."""
NO_SLATE_CHANCES = "following a visit takes each slate's chance, so conditional_propensity for every slot"


@dataclass(frozen=True)
class Assessment:
    log: Impressions
    target: Target
    propensities: Propensities

    @cached_property
    def weightings(self) -> list[Weighting]:
        return weightings(self.target, self.propensities, self.log.shown)

    @cached_property
    def reward_model(self) -> Predictions:
        return fit_rewards(self.log, self.target)

    @cached_property
    def q_model(self) -> Predictions:
        return fit_q(self.log, self.target, self.reward_model)

    @cached_property
    def impression_support(self) -> list[Support]:
        rewarded = self.log.rewards.any(1).mean()
        return [
            check_support(self.log, each.weights, each.expected, rewarded, "impressions")
            for each in self.weightings
        ]

    @cached_property
    def episode_support(self) -> list[Support]:
        log = self.log
        if log.opens.all():
            return self.impression_support
        rewarded = np.logical_or.reduceat(log.rewards.any(1), np.flatnonzero(log.opens)).mean()
        once = log.closes[:, None]
        return [
            check_support(log, sequential.final_weights(log, each.weights), once, rewarded, "visits")
            if each.joint
            else Support(0, 1, NO_SLATE_CHANCES)
            for each in self.weightings
        ]

    def impression_value(self, weighting: Weighting) -> Ratios:
        return estimators.weighted_doubly_robust(self.log, weighting.weights, self.reward_model)

    def episode_value(self, weighting: Weighting) -> Ratios:
        return sequential.weighted_doubly_robust(self.log, weighting.weights, self.q_model)

    def per_impression(self) -> Answer:
        log = self.log
        answer = self._answer(
            log.per_impression, self.impression_support, self._impression_estimators, lambda weights: weights
        )
        return _beside(answer, "direct method", lambda: estimators.direct(log, self.reward_model))

    def per_episode(self) -> Answer:
        log = self.log
        if log.opens.all():
            return self.per_impression()
        answer = self._answer(
            log.per_episode,
            self.episode_support,
            self._episode_estimators,
            lambda weights: sequential.carried(log, weights) * weights,
        )
        return _beside(answer, "fitted Q evaluation", lambda: sequential.fitted_q(log, self.q_model))

    def summary(self, clicks: np.ndarray) -> OffPolicy:
        """All four measures. `clicks` [n, K] are those of the log."""
        log, rewards, visits = self.log, self.per_impression(), self.per_episode()
        of_clicks, of_visitors = replace(log, rewards=clicks.astype(float)), log.by_visitor()
        all_clicks, all_first = (
            np.array_equal(clicks, log.rewards),
            np.array_equal(of_visitors.opens, log.opens),
        )
        return OffPolicy(
            **dict(rewards),
            propensities="estimated" if self.propensities.estimated else "logged",
            impressions=len(log),
            users=int(of_visitors.opens.sum()),
            clicks_per_impression=rewards if all_clicks else replace(self, log=of_clicks).per_impression(),
            reward_per_visit=visits,
            reward_per_visitor=visits if all_first else replace(self, log=of_visitors).per_episode(),
        )

    def _impression_estimators(self, weighting: Weighting) -> dict[str, Ratios]:
        """The preferred one comes last."""
        log, weights, (plain, robust) = self.log, weighting.weights, weighting.names
        return {
            plain: estimators.ips(log, weights),
            f"self-normalised {plain}": estimators.snips(log, weights),
            robust: estimators.doubly_robust(log, weights, self.reward_model),
            f"self-normalised {robust}": self.impression_value(weighting),
        }

    def _episode_estimators(self, weighting: Weighting) -> dict[str, Ratios]:
        log, weights, (plain, robust) = self.log, weighting.weights, weighting.names
        return {
            "trajectory IS": sequential.trajectory(log, self.weightings[0].weights),
            f"per-decision {plain}": sequential.per_decision(log, weights),
            f"weighted per-decision {plain}": sequential.weighted_per_decision(log, weights),
            f"sequential {robust}": sequential.doubly_robust(log, weights, self.q_model),
            f"weighted sequential {robust}": self.episode_value(weighting),
        }

    def _answer(
        self,
        mean: Callable[[np.ndarray], Ratios],
        supports: list[Support],
        estimators_with: Callable[[Weighting], dict[str, Ratios]],
        reward_weights: Callable[[np.ndarray], np.ndarray],
    ) -> Answer:
        best, logged = most_credible(supports), mean(self.log.rewards)
        weighting, support = self.weightings[best], supports[best]
        known = Answer(
            logged=logged.estimate(),
            effective_sample_size=support.samples,
            missing_support=support.missing,
            reason=support.objection,
        )
        if support.objection:
            return known
        table = {
            index: estimators_with(self.weightings[index])
            for index, each in enumerate(supports)
            if not each.objection
        }
        name, value = list(table[best].items())[-1]
        found = widened(value.estimate(), support.missing * abs(value.value))
        by_user = np.bincount(
            self.log.user_numbers, (reward_weights(weighting.weights) * self.log.rewards).sum(1)
        )
        bound = lower_bound(by_user * len(by_user) / logged.denominators.sum())
        numbers = {"estimate": found.mean, "low": found.low, "high": found.high, "lower_bound": bound}
        every = {name: value.estimate() for row in table.values() for name, value in row.items()}
        return known.model_copy(
            update=numbers | {"estimator": name, "assumes": weighting.assumes, "estimators": every}
        )


def _beside(answer: Answer, name: str, modelled: Callable[[], Ratios]) -> Answer:
    """Adds a model's own estimate. It gets no interval, since resampling cannot show the model's error."""
    if answer.estimate is None:
        return answer
    guess = Estimate(mean=modelled().value, low=None, high=None)
    return answer.model_copy(update={"estimators": answer.estimators | {name: guess}})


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


def widened(estimate: Estimate, margin: float) -> Estimate:
    """What the log lacks might have earned nothing, or twice the usual."""
    assert estimate.low is not None
    assert estimate.high is not None
    return Estimate(mean=estimate.mean, low=estimate.low - margin, high=estimate.high + margin)
