"""Which items go together, in few dimensions. The next-item and next-basket rankers both read this."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

RANK = 64
SMOOTHING = 5
"""Added to each item's total, so that a rare item's few companions count for less."""

Product = Callable[[Any, Any], np.ndarray]
"""Of two sparse tables with the same rows, and a column for each item."""


def association_factors(left: Any, right: Any) -> tuple[Tensor, Tensor]:
    """Low-rank factors [N, RANK] of how much more often than by chance two columns share a row."""
    return summed_factors(lambda product: product(left, right))


def summed_factors(summed: Callable[[Product], np.ndarray]) -> tuple[Tensor, Tensor]:
    """`association_factors` of tables whose rows come in parts. `summed` adds a product up over those."""
    sums = summed(lambda left, right: np.stack([left.sum(0), right.sum(0)]))
    scales = [((total + SMOOTHING) ** -0.5)[:, None].astype(np.float32) for total in sums]
    # Subspace iteration, since the table of all pairs of items is too large to form.
    basis = np.random.default_rng(0).standard_normal((sums.shape[1], RANK + 8), np.float32)
    for _ in range(2):
        column_basis = _orthonormal(scales[0] * summed(partial(_forward, scales[1] * basis)))
        image = scales[1] * summed(partial(_backward, scales[0] * column_basis))
        basis = _orthonormal(image)
    targets, strengths, turn = torch.linalg.svd(torch.from_numpy(image), full_matrices=False)
    sources = torch.from_numpy(column_basis) @ turn.T
    size = (strengths / strengths[0].clamp(min=1e-9) * float(sums[1].sum())).sqrt()
    return tuple(  # type: ignore[return-value]
        nn.functional.pad(side * size * torch.from_numpy(scale), (0, RANK))[:, :RANK]
        for side, scale in zip((sources, targets), scales, strict=True)
    )


def _forward(columns: np.ndarray, left: Any, right: Any) -> np.ndarray:
    return left.T @ (right @ columns)


def _backward(columns: np.ndarray, left: Any, right: Any) -> np.ndarray:
    return _forward(columns, right, left)


def _orthonormal(columns: np.ndarray) -> np.ndarray:
    return torch.linalg.qr(torch.from_numpy(columns)).Q.contiguous().numpy()
