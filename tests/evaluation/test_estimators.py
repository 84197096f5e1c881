"""Each outcome of a tiny problem is logged in proportion to its chance, so an estimate is an expectation."""

from fractions import Fraction
from functools import cache
from itertools import permutations, product
from math import lcm, prod

import numpy as np
import pytest

from rlrecsys.data.sessions.grouping import changes
from rlrecsys.evaluation.off_policy import estimators, sequential
from rlrecsys.evaluation.off_policy.bound import capped_bound, lower_bound
from rlrecsys.evaluation.off_policy.estimators import Predictions
from rlrecsys.evaluation.off_policy.impressions import Impressions
from rlrecsys.evaluation.off_policy.target import Target
from rlrecsys.evaluation.off_policy.value_model import fit_q, fit_rewards
from rlrecsys.evaluation.off_policy.weights import Propensities, additive, weightings

APPEAL = (1, 1, 2)  # the logging policy draws in proportion, without replacement
SLATES = list(permutations(range(3), 2))
WRONG = np.array([[0.3, 2.0], [-1.0, 0.1], [0.7, 0.9]])  # a model of rewards, by item and slot


def conditional(slate):
    return [
        Fraction(APPEAL[item], sum(APPEAL) - sum(APPEAL[i] for i in slate[:k]))
        for k, item in enumerate(slate)
    ]


def marginal(slate):
    return [sum(prod(conditional(s)) for s in SLATES if s[k] == item) for k, item in enumerate(slate)]


def independent(state, slate):
    return [1 + state + slate[0] ** 2, 0.5 * slate[1]]


def top_down(state, slate):
    return [1 + state + slate[0] ** 2, slate[1] / (1 + slate[0])]


def entangled(state, slate):
    return [(1 + state + slate[0]) / (1 + slate[1]), slate[1] * slate[0] ** 2]


def policy(state):
    return (2, 0) if state % 2 else (1, 2)


def visits(horizon, state=0):
    """Every visit, as (state, slate) pairs. The last item is the next state, and item 0 on top ends it."""
    for slate in SLATES:
        ends = horizon == 1 or slate[0] == 0
        for rest in [[]] if ends else visits(horizon - 1, slate[1] + 1):
            yield [(state, slate), *rest]


def true_value(rewards, horizon, state=0):
    slate = policy(state)
    return sum(rewards(state, slate)) + (true_value(rewards, horizon - 1, slate[1] + 1) if horizon > 1 else 0)


@cache
def enumerated(rewards, horizon):
    chances = [(visit, prod(prod(conditional(slate)) for _, slate in visit)) for visit in visits(horizon)]
    copies = lcm(*(chance.denominator for _, chance in chances))
    logged = [visit for visit, chance in chances for _ in range(int(chance * copies))]
    steps = [step for visit in logged for step in visit]
    users = np.repeat(np.arange(len(logged)), list(map(len, logged)))
    items, chosen = np.array([slate for _, slate in steps]), np.array([policy(state) for state, _ in steps])
    log = Impressions(np.array([rewards(*step) for step in steps]), items >= 0, users, changes(users))
    tables = [{slate: kind(slate) for slate in SLATES} for kind in (marginal, conditional)]
    known = Propensities(*(np.array([table[slate] for _, slate in steps], float) for table in tables))
    target = Target.choosing(chosen, items, log.shown)
    return log, weightings(target, known, log.shown), Predictions(WRONG[items, [0, 1]], WRONG[chosen, [0, 1]])


ONE_STEP = [
    lambda log, weights, model: estimators.ips(log, weights),
    lambda log, weights, model: estimators.snips(log, weights),
    estimators.doubly_robust,
    estimators.weighted_doubly_robust,
]
MULTI_STEP = [
    lambda log, weights, model: sequential.per_decision(log, weights),
    lambda log, weights, model: sequential.weighted_per_decision(log, weights),
    sequential.doubly_robust,
    sequential.weighted_doubly_robust,
]


@pytest.mark.parametrize(
    ("kind", "rewards"), [("whole", entangled), ("cascade", top_down), ("independent", independent)]
)
def test_slate_estimators_are_unbiased_under_their_assumptions_with_a_wrong_model(kind, rewards):
    log, weights, model = enumerated(rewards, horizon=1)
    values = [estimator(log, getattr(weights, kind).weights, model).value for estimator in ONE_STEP]
    assert values == pytest.approx([true_value(rewards, 1)] * 4, abs=1e-12)


@pytest.mark.parametrize(("kind", "rewards"), [("cascade", entangled), ("independent", top_down)])
def test_an_assumption_that_fails_shows_as_bias(kind, rewards):
    log, weights, _ = enumerated(rewards, horizon=1)
    assert abs(estimators.ips(log, getattr(weights, kind).weights).value - true_value(rewards, 1)) > 0.05


@pytest.mark.parametrize(("kind", "rewards"), [("whole", entangled), ("cascade", top_down)])
def test_sequential_estimators_are_unbiased_over_visits_of_unequal_length(kind, rewards):
    log, weights, model = enumerated(rewards, horizon=3)
    values = [estimator(log, getattr(weights, kind).weights, model).value for estimator in MULTI_STEP]
    values.append(sequential.trajectory(log, weights.whole.weights).value)
    assert values == pytest.approx([true_value(rewards, 3)] * 5, abs=1e-10)


def test_steps_that_share_a_normaliser_all_count(monkeypatch):
    monkeypatch.setattr(sequential, "NORMALISED_STEPS", 2)
    log, weights, _ = enumerated(entangled, horizon=3)
    assert sequential.weighted_per_decision(log, weights.whole.weights).value == pytest.approx(
        true_value(entangled, 3)
    )


def one_each(rewards):
    users = np.arange(len(rewards))
    return Impressions(rewards, np.ones(rewards.shape, bool), users, changes(users))


@pytest.mark.parametrize(("pool", "slots"), [(5, 2), (4, 3), (3, 3)])
def test_the_pseudo_inverse_is_its_definition_and_unbiased(pool, slots):
    items = np.array(list(permutations(range(pool), slots)))
    worth = np.random.default_rng(0).random((pool, slots))
    log, chosen = one_each(worth[items, np.arange(slots)][:, ::-1]), 7 % len(items)
    target = Target.choosing(np.tile(items[chosen], (len(items), 1)), items, log.shown)
    weights = weightings(target, Propensities(np.full(items.shape, 1 / pool)), log.shown).additive.weights

    indicators = np.eye(pool)[items].reshape(len(items), -1)
    defined = indicators @ np.linalg.pinv(indicators.T @ indicators / len(items), 1e-10) @ indicators[chosen]
    assert weights[:, 0] == pytest.approx(defined, abs=1e-9)
    assert estimators.ips(log, weights).value == pytest.approx(log.rewards[chosen].sum())


def test_additive_weights_are_unbiased_where_slots_are_filled_independently():
    items = np.array(list(product((0, 0, 1), (2, 3))))
    log = one_each(items[:, ::-1] * [1.0, 5.0])  # each slot earns by the other's item
    ratios = (items == [1, 3]) / np.array([1 / 3, 1 / 2])
    assert estimators.ips(log, additive(ratios, log.shown)).value == pytest.approx(3 + 5)


def test_a_random_policy_on_its_own_log_has_weights_of_one():
    shown = np.ones((1, 2), bool)
    target = Target.uniform(np.array([4]), shown, shown)
    assert (target.marginal[0, 1], target.anywhere[0, 1], target.conditional.prod()) == (1 / 4, 1 / 2, 1 / 12)
    known = Propensities(np.full((1, 2), 1 / 4), np.array([[1 / 4, 1 / 3]]))
    for weighting in vars(weightings(target, known, shown)).values():
        assert weighting.weights == pytest.approx(1)


def test_fitted_q_finds_the_value_of_staying():
    """Item 1 pays 1 and ends the visit. Item 0 pays 0.6, for five steps at most."""
    random = np.random.default_rng(0)
    items = (random.random((20_000, 5)) < 0.3).astype(int)
    reached = items.cumsum(1) - items == 0
    users, items = reached.nonzero()[0], items[reached][:, None]
    log = Impressions(0.6 + 0.4 * items, items >= 0, users, changes(users))
    target = Target.choosing(np.zeros_like(items), items, log.shown)
    rewards = fit_rewards(log, target)
    assert estimators.direct(log, rewards).value == pytest.approx(0.6, abs=0.01)
    assert sequential.fitted_q(log, fit_q(log, target, rewards)).value == pytest.approx(3, abs=0.15)


def test_the_bound_has_its_published_form():
    assert capped_bound(np.ones(101), cap=1) == pytest.approx(0.913926, abs=1e-6)


def test_the_bound_holds_under_heavy_tails_and_is_not_empty():
    bounds = [lower_bound(values) for values in np.random.default_rng(0).lognormal(0, 2, (100, 2000))]
    assert np.e**2 / 5 < np.mean(bounds) < max(bounds) < np.e**2


def test_repeating_a_users_impressions_does_not_narrow_the_interval():
    rewards = np.random.default_rng(0).random((3000, 1))
    once, users = one_each(rewards), np.arange(3000).repeat(10)
    repeated = Impressions(rewards.repeat(10, 0), np.ones((30_000, 1), bool), users, changes(users))
    first, second = (log.per_impression(log.rewards).estimate() for log in (once, repeated))
    assert (second.low, second.high) == pytest.approx((first.low, first.high))
    assert first.high - first.low == pytest.approx(2 * 1.96 * rewards.std() / 3000**0.5, rel=0.1)
