import pytest
import torch

from rlrecsys.core.errors import TrainingError
from rlrecsys.models.descent import EarlyStopping, minimise


def climb(patience=None, loss=lambda weight: -weight.sum()):
    """Each update adds the rate to a weight whose best value on validation is 3."""
    model, path = torch.nn.Linear(1, 1, bias=False), []
    torch.nn.init.zeros_(model.weight)
    stopping = EarlyStopping(
        model, lambda: path.append(model.weight.item()) or abs(path[-1] - 3), 1, patience
    )
    minimise(
        [torch.optim.SGD(model.parameters(), 1)], lambda: loss(model.weight), 8, lambda done: 1, stopping
    )
    return model.weight.item(), path


def test_the_weights_that_validate_best_are_kept():
    assert climb() == (3, [1, 2, 3, 4, 5, 6, 7, 8])


def test_each_stall_halves_the_rate_until_patience_ends():
    assert climb(patience=2) == (3, [1, 2, 3, 4, 4.5, 4.75])


def test_a_loss_that_is_not_finite_is_an_error():
    with pytest.raises(TrainingError, match="not finite"):
        climb(loss=lambda weight: weight.log().sum())
