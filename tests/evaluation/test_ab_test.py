import numpy as np
import polars as pl
import pytest

from rlrecsys.data.dataset import load_dataset
from rlrecsys.evaluation.ab_test import compare_arms

ENCODER = load_dataset(pl.DataFrame({"user": 0, "impression": [0, 1], "item": 0, "click": [1, 0]})).encoder


def judged(lengths, chances, by="visit", seed=0, users=600):
    """Odd users get the challenger. Users differ widely, so their lists are far from independent."""
    random, challenged = np.random.default_rng(seed), np.arange(users) % 2
    owners = np.arange(users).repeat(random.geometric(1 / np.take(lengths, challenged)))
    keenness = 2 * random.random(users) * np.take(chances, challenged)
    clicks = random.random(len(owners)) < keenness[owners]
    rows = pl.DataFrame({"user": owners, "item": 0, "click": clicks}).with_row_index("impression")
    slots = ENCODER.arrange_lists(ENCODER.read(rows), owners, 0 * owners)
    return compare_arms(slots, challenged == 1, "the old", by)


def test_longer_visits_win_by_the_visit_and_lose_by_the_impression():
    by_visit, by_impression = (judged((3, 12), (0.5, 0.3), by) for by in ("visit", "impression"))
    assert (by_visit.verdict, by_impression.verdict) == ("better", "worse")
    assert by_visit.gain.mean == pytest.approx(12 * 0.3 - 3 * 0.5, abs=0.6)


def test_equal_models_are_rarely_told_apart():
    verdicts = [judged((8, 8), (0.3, 0.3), "impression", seed).verdict for seed in range(200)]
    assert verdicts.count("cannot tell") >= 184


def test_a_few_users_decide_nothing():
    assert judged((2, 20), (0.5, 0.5), users=40).verdict == "cannot tell"
