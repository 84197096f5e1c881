"""Which items go together, in few dimensions. The next-item and next-basket rankers both read this."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

RANK = 64
SMOOTHING = 5
"""Added to each item's total, so that a rare item's few companions count for less."""


def association_factors(left: Any, right: Any) -> tuple[Tensor, Tensor]:
    """Low-rank factors [N, RANK] of how much more often than by chance two columns share a row."""
    sums = [np.asarray(side.sum(0)) for side in (left, right)]
    scales = [((total + SMOOTHING) ** -0.5)[:, None].astype(np.float32) for total in sums]
    # Subspace iteration, since the table of all pairs of items is too large to form.
    basis = np.random.default_rng(0).standard_normal((left.shape[1], RANK + 8), np.float32)
    for _ in range(2):
        column_basis = _orthonormal(scales[0] * (left.T @ (right @ (scales[1] * basis))))
        image = scales[1] * (right.T @ (left @ (scales[0] * column_basis)))
        basis = _orthonormal(image)
    targets, strengths, turn = torch.linalg.svd(torch.from_numpy(image), full_matrices=False)
    sources = torch.from_numpy(column_basis) @ turn.T
    size = (strengths / strengths[0].clamp(min=1e-9) * float(sums[1].sum())).sqrt()
    return tuple(  # type: ignore[return-value]
        nn.functional.pad(side * size * torch.from_numpy(scale), (0, RANK))[:, :RANK]
        for side, scale in zip((sources, targets), scales, strict=True)
    )


def _orthonormal(columns: np.ndarray) -> np.ndarray:
    return torch.linalg.qr(torch.from_numpy(columns)).Q.contiguous().numpy()
