"""An assessment as answers: the preferred estimate of each measure, and every estimator beside it."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from rlrecsys.evaluation.intervals import Estimate
from rlrecsys.evaluation.off_policy import estimators, sequential
from rlrecsys.evaluation.off_policy.answers import Answer, OffPolicy
from rlrecsys.evaluation.off_policy.assessment import Assessment, Reading, most_credible, spanning
from rlrecsys.evaluation.off_policy.bound import lower_bound
from rlrecsys.evaluation.off_policy.impressions import Impressions
from rlrecsys.evaluation.off_policy.ratios import Ratios
from rlrecsys.evaluation.off_policy.weights import Weighting

DOUBT = 0.5


def summarise(policy: Assessment, clicks: np.ndarray) -> OffPolicy:
    """`clicks` [n, K] are those of the log."""
    log, rewards = policy.log, per_impression(policy)
    visits = rewards if log.opens.all() else per_episode(policy)
    of_clicks, of_visitors = replace(log, rewards=clicks.astype(float)), log.by_visitor()
    all_clicks, all_first = np.array_equal(clicks, log.rewards), np.array_equal(of_visitors.opens, log.opens)
    return OffPolicy(
        **dict(rewards),
        propensities="estimated" if policy.propensities.estimated else "logged",
        impressions=len(log),
        users=int(of_visitors.opens.sum()),
        clicks_per_impression=rewards if all_clicks else per_impression(replace(policy, log=of_clicks)),
        reward_per_visit=visits,
        reward_per_visitor=visits if all_first else per_episode(replace(policy, log=of_visitors)),
    )


def per_impression(policy: Assessment) -> Answer:
    log, readings = policy.log, policy.impression_readings
    reading = readings[most_credible([each.support for each in readings])]
    answer = _answer(reading, policy.impression_value, "", log.per_impression(log.rewards), log)
    if answer.estimate is None:
        return answer
    table = {}
    for weighting in filter(None, vars(policy.weightings).values()):
        if weighting in reading.weightings or not policy.impression_support(weighting).objection:
            if np.array_equal(weighting.expected, log.shown):  # else only a normalised sum is right
                table[weighting.plain] = estimators.ips(log, weighting.weights)
            if weighting is not policy.weightings.additive:
                table[f"self-normalised {weighting.plain}"] = estimators.snips(log, weighting.weights)
            table[weighting.robust] = policy.impression_value(weighting)
    answer.estimators = _estimates(table, "direct method", estimators.direct(log, policy.reward_model))
    if not reading.assumes:
        answer.lower_bound = _bound(log, reading.weightings[0].weights, len(log))
    return answer


def per_episode(policy: Assessment) -> Answer:
    log, kinds, (reading,) = policy.log, policy.weightings, policy.episode_readings
    answer = _answer(reading, policy.episode_value, "sequential ", log.per_episode(log.rewards), log)
    if answer.estimate is None:
        return answer
    whole = reading.weightings[0].weights
    table = {"trajectory IS": sequential.trajectory(log, whole)}
    for weighting in filter(None, (kinds.whole, kinds.cascade)):
        weights, plain, robust = weighting.weights, weighting.plain, weighting.robust
        table[f"per-decision {plain}"] = sequential.per_decision(log, weights)
        table[f"weighted per-decision {plain}"] = sequential.weighted_per_decision(log, weights)
        table[f"unweighted sequential {robust}"] = sequential.doubly_robust(log, weights, policy.q_model)
        table[f"sequential {robust}"] = policy.episode_value(weighting)
    answer.estimators = _estimates(table, "fitted Q evaluation", sequential.fitted_q(log, policy.q_model))
    answer.lower_bound = _bound(log, sequential.carried(log, whole) * whole, log.opens.sum())
    return answer


def _answer(
    reading: Reading, value: Callable[[Weighting], Ratios], prefix: str, logged: Ratios, log: Impressions
) -> Answer:
    support = reading.support
    answer = Answer(
        logged=logged.estimate(),
        effective_sample_size=support.samples,
        missing_support=support.missing,
        reason=support.objection,
    )
    if not support.objection:
        found = _interval([*map(value, reading.weightings)], support.missing)
        answer.estimate, answer.low, answer.high = (
            found.clip(min=0) if log.rewards.min() >= 0 else found
        ).tolist()
        answer.estimator, answer.assumes = prefix + reading.weightings[0].robust, reading.assumes
    return answer


def _interval(values: list[Ratios], missing: float) -> np.ndarray:
    """The estimate and its ends. What the log lacks might have earned nothing, or twice the usual."""
    # Two approximations that disagree may both be wrong, so the truth may lie beyond the first.
    beyond = [values[0] * (1 + DOUBT) - other * DOUBT for other in values[1:]]
    found = spanning(values + beyond, missing * abs(values[0].value))
    return np.array([found.mean, found.low, found.high])


def _estimates(table: dict[str, Ratios], model_name: str, modelled: Ratios) -> dict[str, Estimate]:
    """A model's own estimate gets no interval, since resampling cannot show the model's error."""
    guess = Estimate(mean=modelled.value, low=None, high=None)
    return {name: value.estimate() for name, value in table.items()} | {model_name: guess}


def _bound(log: Impressions, weights: np.ndarray, units: int) -> float | None:
    """Users are what is independent, so the bound is on their totals, shared out over the `units`."""
    totals = np.bincount(log.user_numbers, (weights * log.rewards).sum(1))
    return None if log.rewards.min() < 0 else lower_bound(totals * len(totals) / units)
