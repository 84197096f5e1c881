import pytest
import torch

from rlrecsys.evaluation.intervals import estimate
from rlrecsys.evaluation.ranking import ranking_metrics


def metrics(ranked, truth):
    return {
        name: value.item()
        for name, value in ranking_metrics(torch.tensor([ranked]), torch.tensor([truth])).items()
    }


def test_precision_divides_by_k():
    assert metrics([0, 1, 2, 3, 4], [0, -1]) == pytest.approx(
        {"NDCG@5": 1, "HR@5": 1, "recall@5": 1, "precision@5": 0.2}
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
