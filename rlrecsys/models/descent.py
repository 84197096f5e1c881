"""Gradient descent for the small models that are fitted without RLlib."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn


def descend(
    parameters: Iterable[nn.Parameter],
    loss: Callable[[], Tensor],
    updates: int,
    lr: float,
    decay: float = 0,
    warm_up: int = 1,
    after_update: Callable[[int], None] = lambda done: None,
) -> None:
    """AdamW, at a rate that rises over `warm_up` updates and falls to zero."""
    optimiser = torch.optim.AdamW(parameters, lr, weight_decay=decay, fused=True)
    for done in range(updates):
        optimiser.param_groups[0]["lr"] = lr * min((done + 1) / warm_up, 1 - done / updates)
        optimiser.zero_grad()
        loss().backward()
        optimiser.step()
        after_update(done + 1)
