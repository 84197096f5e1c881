from itertools import permutations

import polars as pl
import pytest
import torch

from rlrecsys.core.errors import InputError
from rlrecsys.data.dataset import Part
from rlrecsys.recommenders.rbm import policy as rlrbm
from rlrecsys.recommenders.rbm.soft_ranks import (
    advantages,
    drawn_lists,
    half_normal_logits,
    log_chances,
    soft_ranks,
)
from tests.agents.fitted import dataset_of, fans, fitted, hit_rate, recommender

SCORES = torch.tensor([[0.3, 2.0, -1.0, 0.9, 1.4]], dtype=torch.double)
ALLOWED = torch.ones((1, 5), dtype=torch.bool)


@pytest.mark.parametrize("temperature", [0.01, 0.5, 5])
def test_soft_ranks_sum_as_hard_ones_do(temperature):
    assert soft_ranks(SCORES, ALLOWED, temperature).sum() == pytest.approx(5 * 4 / 2)
    some = torch.arange(5)[None] != 1
    assert soft_ranks(SCORES, some, temperature)[some].sum() == pytest.approx(4 * 3 / 2)


def test_cold_ranks_are_whole_and_the_first_draw_is_half_normal():
    ranks, whole = soft_ranks(SCORES, ALLOWED, 1e-3), torch.tensor([3.0, 0, 4, 2, 1])
    assert ranks[0].tolist() == pytest.approx(whole.tolist())
    lists = drawn_lists(half_normal_logits(ranks, 2), ALLOWED, 20_000, 2, torch.Generator().manual_seed(0))[0]
    expected = (-(whole**2) / 8).softmax(0)
    assert (lists[:, 0].bincount() / 20_000).tolist() == pytest.approx(expected.tolist(), abs=0.01)
    assert (lists[:, 0] != lists[:, 1]).all()


def test_the_policy_gradient_is_that_of_the_expected_reward():
    scores, actions = SCORES.clone().requires_grad_(), torch.tensor([list(permutations(range(5), 2))])
    logits = half_normal_logits(soft_ranks(scores, ALLOWED, 0.5), 1.5)

    def gradient(value):
        return torch.autograd.grad(value, scores, retain_graph=True)[0][0].tolist()

    def rewards(lists):
        return torch.where((lists == 3).any(2), 0.8, rlrbm.MISS)

    weights, (first, second) = logits[0].exp(), actions[0].T
    chances = weights[first] / weights.sum() * weights[second] / (weights.sum() - weights[first])
    exact = gradient((chances * rewards(actions)).sum())
    logs = log_chances(logits, ALLOWED, actions)
    assert gradient((logs.detach().exp() * rewards(actions) * logs).sum()) == pytest.approx(exact)

    drawn = drawn_lists(logits, ALLOWED, 60_000, 2, torch.Generator().manual_seed(0))
    sampled = advantages(rewards(drawn).view(-1, 3)).flatten() * log_chances(logits, ALLOWED, drawn)
    assert gradient(sampled.mean()) == pytest.approx(exact, abs=0.01)


@pytest.mark.parametrize("columns", [("user", "item", "rating"), ("user", "item")])
def test_pre_training_finds_the_genres(columns):
    dataset = dataset_of(fans().select(columns))
    assert hit_rate(fitted("rlrbm", dataset, tuning="none", epochs=60, rbm_lr=0.1), dataset) > 0.8


@pytest.mark.parametrize("tuning", ["rl", "supervised"])
def test_tuning_learns_the_order_that_pre_training_cannot_see(tuning):
    """Everyone starts among the same twelve items, the most popular ones, and never goes back to them."""
    opening = fans().with_columns(item=100 + pl.col("item") // 5).filter(pl.col("item") < 112)
    log = pl.concat([opening, fans(first_user=5).with_columns(pl.col("user") - 5)])
    dataset = dataset_of(log)
    settings = {"tuning": tuning, "epochs": 40, "rbm_lr": 0.1, "tuning_share": 0.5, "lr": 5e-3}
    untuned, tuned = (hit_rate(fitted("rlrbm", dataset, passes=n, **settings), dataset) for n in (0, 10))
    assert tuned > untuned + 0.15


def test_held_out_rows_take_no_part_in_fitting():
    log = fans()
    last = pl.int_range(pl.len()).over("user") == 11
    other = log.with_columns(rating=pl.when(last).then(1).otherwise("rating"))
    first, second = (
        fitted("rlrbm", dataset_of(rows), Part.VALIDATION, epochs=2, passes=1) for rows in (log, other)
    )
    assert first.rbm.outward.equal(second.rbm.outward)


def test_fewer_items_than_slots():
    dataset = dataset_of(pl.DataFrame({"user": [1] * 4 + [2] * 4, "item": [1, 2, 3, 4, 4, 3, 2, 5]}))
    slates = recommender(fitted("rlrbm", dataset, Part.ALL, epochs=2), dataset).recommend()
    assert slates["item"].to_list() == [5, 1]
    assert slates["score"].is_finite().all()


def test_a_log_without_rewards_and_a_large_catalogue_are_refused(monkeypatch):
    with pytest.raises(InputError, match="signal=clicks"):
        fitted("rlrbm", dataset_of(fans().with_columns(reward=0)))
    monkeypatch.setattr(rlrbm, "MOST_ITEMS", 50)
    with pytest.raises(InputError, match="up to 50 items"):
        fitted("rlrbm", dataset_of(fans()))
