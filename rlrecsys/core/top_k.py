"""The highest allowed scores of each row, several times faster than `topk` where rows are long."""

import numpy as np
import torch
from torch import Tensor

FEWEST_SCORES, NARROWEST, SHORTEST = 30_000, 2000, 32
"""Torch is as quick with fewer scores, or where both the rows and the lists are shorter."""
HIGHEST = np.float32(3e38)


def top_k(scores: Tensor, mask: Tensor, k: int, masked: float) -> tuple[Tensor, Tensor]:
    """What `mask` forbids counts as `masked`, which is negative."""

    def searched(scores: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        return scores.where(mask, masked).topk(k)

    long = (
        scores.numel() >= FEWEST_SCORES
        and 0 < k < scores.shape[1]
        and (scores.shape[1] >= NARROWEST or k >= SHORTEST)
    )
    if (
        not (long and scores.is_cpu and scores.dtype == torch.float and not scores.requires_grad)
        or torch.jit.is_tracing()
    ):
        return searched(scores, mask)
    mask = mask.expand_as(scores)
    best, choices = _sifted(_lowered(scores.numpy(), mask.numpy(), masked), k + 1)
    # How a tie is broken depends on the whole row, and a saved policy must keep its answers.
    sure = (best[:, :-1] > best[:, 1:]).all(1) & (best[:, k - 1] > masked)
    found = torch.from_numpy(best[:, :k].copy()), torch.from_numpy(choices[:, :k].copy())
    if not sure.all():
        rows = torch.from_numpy(~sure)
        found[0][rows], found[1][rows] = searched(scores[rows], mask[rows])
    return found


def _lowered(scores: np.ndarray, mask: np.ndarray, masked: float) -> np.ndarray:
    """With the forbidden at `masked` or below."""
    if not (barred := mask.size - np.count_nonzero(mask)):
        return scores
    if barred < mask.size / 50:
        lowered = np.array(scores, order="C")
        lowered.ravel()[np.flatnonzero(~mask)] = masked
        return lowered
    # `where` would branch, and a partition is slow among equal values.
    ceilings = mask * HIGHEST
    ceilings += np.linspace(masked, 2 * masked, mask.shape[1], dtype=np.float32)
    return np.minimum(scores, ceilings, out=ceilings)


def _sifted(scores: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The best `k` lie in the `k` groups of scores with the highest maxima, or past the last group."""
    (count, width), rows = scores.shape, np.arange(len(scores))[:, None]
    if (size := int((width / k / 2) ** 0.5)) < 5:
        return _best(scores, k)
    groups = width // size
    highest = scores[:, : size * groups].reshape(count, size, groups).max(1).argpartition(-k, 1)[:, -k:]
    members = (highest[:, None] + groups * np.arange(size)[:, None]).reshape(count, -1)
    pool = np.concatenate([members, np.arange(size * groups, width) + 0 * rows], 1)
    best, places = _best(scores[rows, pool], k)
    return best, pool[rows, places]


def _best(scores: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    rows, places = np.arange(len(scores))[:, None], scores.argpartition(-k, 1)[:, -k:]
    values = scores[rows, places]
    order = values.argsort(1)[:, ::-1]
    return values[rows, order], places[rows, order]
