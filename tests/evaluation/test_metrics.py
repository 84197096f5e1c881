import pytest
import torch

from rlrecsys.evaluation.calibration import click_bins, survival
from rlrecsys.evaluation.intervals import estimate
from rlrecsys.evaluation.ranking import ranking_metrics
from rlrecsys.evaluation.results import Comparison
from rlrecsys.evaluation.variety import variety


def metrics(ranked, truth):
    return {
        name: value.item()
        for name, value in ranking_metrics(torch.tensor([ranked]), torch.tensor([truth])).items()
    }


def test_precision_divides_by_k():
    assert metrics([0, 1, 2, 3, 4], [0, -1]) == pytest.approx(
        {"NDCG@5": 1, "HR@5": 1, "MRR@5": 1, "recall@5": 1, "precision@5": 0.2}
    )


def test_the_ideal_list_comes_from_the_truth():
    assert metrics([0, 9], [0, 1])["NDCG@2"] == pytest.approx(0.6131, abs=1e-4)


def test_padding_is_never_a_hit():
    assert metrics([5, -1], [0, -1])["HR@2"] == 0


def test_an_interval_is_students():
    result = estimate(torch.tensor([1.0, 2.0, 3.0]))
    assert (result.low, result.high) == pytest.approx((2 - 2.4841, 2 + 2.4841), abs=1e-3)


def test_repeating_a_users_rows_does_not_narrow_the_interval():
    values = torch.tensor([1.0, 2.0, 6.0])
    assert estimate(values.repeat(50), torch.arange(3).repeat(50)).high == pytest.approx(
        estimate(values).high
    )


def test_one_user_gives_no_interval():
    assert not estimate(torch.tensor([4.0])).above_zero


def test_regret_is_the_shortfall_from_the_best():
    scores = {"a": {"reward": torch.tensor([1.0, 3.0])}, "b": {"reward": torch.tensor([2.0, 6.0])}}
    regrets = Comparison.of("", "simulated", "", scores, "a").regrets
    assert (regrets["a"].mean, regrets["b"].mean) == (2, 0)


def test_variety_of_two_lists():
    found = variety(
        torch.tensor([[0, 1], [0, 2]]), torch.arange(2), torch.tensor([0]), torch.eye(4)[[0, 0, 1, 2]]
    )
    assert (found.coverage, found.overlap, found.popular.mean, found.diversity.mean) == (0.75, 0.5, 0.5, 0.5)


def test_visit_length_multiplies_the_chances_of_staying():
    depths = torch.tensor([0] * 80 + [1] * 40 + [2] * 10)
    left = torch.tensor([True, False] * 40 + [True, True, True, False] * 10 + [True] * 10)
    points = survival(torch.full((130,), 0.5), left, depths)
    assert [(point.predicted, point.observed) for point in points] == [(0.5, 0.5), (0.25, 0.125)]


def test_click_bins_show_an_overconfident_model():
    chances = torch.rand(50_000, generator=torch.Generator().manual_seed(0))
    clicks = torch.rand(50_000, generator=torch.Generator().manual_seed(1)) < chances / 2
    bins = click_bins(chances, clicks, torch.arange(50_000))
    assert [each.observed.mean for each in bins] == pytest.approx(
        [each.predicted / 2 for each in bins], abs=0.02
    )
