"""The preferred answer and the gate, in small worlds whose truth is known."""

from dataclasses import replace

import numpy as np
import pytest

from rlrecsys.data.sessions.grouping import changes
from rlrecsys.evaluation.off_policy.assessment import Assessment
from rlrecsys.evaluation.off_policy.gate import gate
from rlrecsys.evaluation.off_policy.impressions import Impressions
from rlrecsys.evaluation.off_policy.summary import per_impression, summarise
from rlrecsys.evaluation.off_policy.support import check_support
from rlrecsys.evaluation.off_policy.target import Target
from rlrecsys.evaluation.off_policy.weights import Propensities

CLICKS = np.array([0.5, 0.3, 0.3, 0.1])
STAYS = np.array([0.4, 0.9, 0.9, 0.8])  # item 0 is bait


def shopping(visits, chances=(0.25,) * 4, horizon=30, seed=0):
    """A log of single items, as a function from what a policy shows to its assessment."""
    random = np.random.default_rng(seed)
    items = random.choice(4, (visits, horizon), p=chances)
    leaves = random.random(items.shape) > STAYS[items]
    reached = leaves.cumsum(1) - leaves == 0
    users, items = reached.nonzero()[0], items[reached][:, None]
    log = Impressions((random.random(items.shape) < CLICKS[items]) * 1.0, items >= 0, users, changes(users))
    known = Propensities(np.array(chances)[items])
    return lambda shown: Assessment(
        log, Target.choosing(np.resize(shown, items.shape), items, log.shown), known
    )


def test_intervals_cover_the_truth_and_equals_seldom_pass():
    logs = [shopping(500, seed=seed) for seed in range(60)]
    answers = [per_impression(showing(1)) for showing in logs]
    assert sum(answer.low < 0.3 < answer.high for answer in answers) >= 54
    assert max(answer.high - answer.low for answer in answers) < 0.15
    assert sum(gate(showing(1), showing(2), "").verdict == "better" for showing in logs) <= 3


def test_bait_wins_the_impression_and_loses_the_visit():
    showing = shopping(4000)
    assert gate(showing(0), showing(1), "", by="impression").verdict == "better"
    assert gate(showing(0), showing(1), "").verdict == "worse"
    assert gate(showing(1), None, "logging").verdict == "better"


def test_the_lifetime_of_a_visitor_is_all_their_visits():
    policy = shopping(20_000, (0.1, 0.7, 0.1, 0.1), horizon=2)(1)
    policy = replace(
        policy, log=replace(policy.log, users=policy.log.users // 3, rewards=2 * policy.log.rewards)
    )
    found = summarise(policy, policy.log.rewards > 0)
    for answer, truth in zip(found.measures.values(), (0.6, 0.3, 0.6 * 1.9, 3 * 0.6 * 1.9), strict=True):
        assert answer.estimate == pytest.approx(truth, rel=0.05)
        assert 0.7 * truth < answer.lower_bound < truth


@pytest.mark.parametrize(
    ("policy", "reason"),
    [
        (lambda: shopping(2000, (0.5, 0.5, 0, 0))(2), "no support"),
        (lambda: shopping(2000, (0.5, 0.5, 0, 0))([1, 2]), "lacks 5"),
        (lambda: shopping(2000, (0, 1, 0, 0))([1, 1, 2]), "lacks 33%"),
        (lambda: shopping(40)(1), "100 are needed"),
        (lambda: shopping(12, (0, 1, 0, 0), horizon=99, seed=1)(1), "users"),
        (
            lambda: replace(p := shopping(2000)(1), propensities=Propensities(p.propensities.marginal / 3)),
            "too small",
        ),
        (
            lambda: replace(p := shopping(2000)(1), log=replace(p.log, rewards=p.log.rewards * 0)),
            "0 with a reward",
        ),
    ],
)
def test_a_log_that_cannot_answer_gives_a_reason_and_no_number(policy, reason):
    answer, decision = per_impression(policy()), gate(policy(), None, "logging")
    assert (answer.estimate, answer.low, answer.estimators, decision.gain) == (None, None, {}, None)
    assert reason in answer.reason
    assert decision.verdict == "cannot tell"


def test_a_little_missing_support_widens_the_interval_and_passes_nothing():
    policy = shopping(5000, (0, 1, 0, 0))([1] * 9 + [3])
    answer = per_impression(policy)
    assert answer.low < 0.28 < answer.high
    assert gate(policy, None, "logging", by="impression").verdict == "cannot tell"


def test_a_policy_is_no_better_than_itself():
    showing = shopping(2000)
    assert gate(showing(1), showing(1), "").verdict == "cannot tell"


@pytest.mark.parametrize("compete", [False, True])
def test_slot_by_slot_the_interval_holds_whether_or_not_slots_compete(compete):
    random, appeal, best = np.random.default_rng(0), np.linspace(0.05, 0.6, 20), np.array([19, 18, 17])

    def chances(items):
        return appeal[items] / (1 + appeal[items].sum(-1, keepdims=True)) if compete else appeal[items]

    items, users = random.random((20_000, 20)).argsort(1)[:, :3], np.arange(20_000)
    picked = (chances(items).cumsum(1) < random.random((len(items), 1))).sum(1, keepdims=True) == np.arange(3)
    clicks = picked if compete else random.random(items.shape) < chances(items)
    log = Impressions(clicks * 1.0, items >= 0, users, changes(users))
    target = Target.choosing(np.tile(best, (len(items), 1)), items, log.shown)
    answer = per_impression(Assessment(log, target, Propensities(np.full(items.shape, 1 / 20))))
    assert answer.estimator == ("pseudo-inverse DR" if compete else "independent DR")
    assert answer.low < chances(best).sum() < answer.high
    assert answer.estimate == pytest.approx(chances(best).sum(), rel=0.15 if compete else 0.03)


@pytest.mark.parametrize("extreme", [1e-300, 1e300, np.inf])
def test_weights_at_the_ends_of_the_floats_are_no_support(extreme):
    log = shopping(2000)(1).log
    weights = np.where(np.arange(len(log)) == 0, extreme, 0)[:, None]
    assert check_support(log, weights, log.shown, 0.5, "visits").objection
