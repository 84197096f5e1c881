"""The highest allowed scores of each row, several times faster than `topk` where rows are long."""

import numpy as np
import torch
from torch import Tensor

FEWEST_SCORES, NARROWEST, SHORTEST = 30_000, 2000, 32
"""Torch is as quick with fewer scores, or where both the rows and the lists are shorter."""
HIGHEST = np.float32(3e38)


def top_k(scores: Tensor, mask: Tensor | None, k: int, masked: float) -> tuple[Tensor, Tensor]:
    """What `mask` forbids counts as `masked`, which is negative. Without one, `scores` are `lowered`."""

    def searched(scores: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        return (scores.clamp(min=masked) if mask is None else scores.where(mask, masked)).topk(k)

    width = scores.shape[1]
    if not (_suits_numpy(scores) and 0 < k < width and (width >= NARROWEST or k >= SHORTEST)):
        return searched(scores, mask)
    best, choices = _sifted(scores if mask is None else lowered(scores, mask, masked), k + 1)
    # How a tie is broken depends on the whole row, and a saved policy must keep its answers.
    sure = (best[:, :-1] > best[:, 1:]).all(1) & (best[:, k - 1] > masked)
    found = torch.from_numpy(best[:, :k].copy()), torch.from_numpy(choices[:, :k].copy())
    if not sure.all():
        rows = torch.from_numpy(~sure)
        found[0][rows], found[1][rows] = searched(
            scores[rows], None if mask is None else mask.expand_as(scores)[rows]
        )
    return found


def lowered(scores: Tensor, mask: Tensor, masked: float) -> Tensor:
    """With the forbidden at `masked` or below."""
    if not _suits_numpy(scores):
        return scores.where(mask, masked)
    cells, allowed = scores.numpy(), mask.expand_as(scores).numpy()
    if not (barred := allowed.size - np.count_nonzero(allowed)):
        return scores
    if barred < allowed.size / 50:
        cells = np.array(cells, order="C")
        cells.ravel()[np.flatnonzero(~allowed)] = masked
        return torch.from_numpy(cells)
    # `where` would branch, and a partition is slow among equal values.
    ceilings = allowed * HIGHEST
    ceilings += np.linspace(masked, 2 * masked, allowed.shape[1], dtype=np.float32)
    return torch.from_numpy(np.minimum(cells, ceilings, out=ceilings))


def _suits_numpy(scores: Tensor) -> bool:
    plain = scores.is_cpu and scores.dtype == torch.float and not scores.requires_grad
    return plain and not torch.jit.is_tracing() and scores.numel() >= FEWEST_SCORES


def _sifted(scores: Tensor, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The best `k` lie in the `k` groups of scores with the highest maxima, or past the last group."""
    count, width = scores.shape
    if (size := int((width / k / 2) ** 0.5)) < 5:
        return _best(scores.numpy(), k)
    groups = width // size
    maxima = scores[:, : size * groups].unflatten(1, (size, groups)).amax(1).numpy()
    members = maxima.argpartition(-k, 1)[:, None, -k:] + groups * np.arange(size)[:, None]
    rest = np.broadcast_to(np.arange(size * groups, width), (count, width - size * groups))
    pool = np.concatenate([members.reshape(count, -1), rest], 1)
    best, places = _best(_at(scores.numpy(), pool), k)
    return best, _at(pool, places)


def _best(scores: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    values = _at(scores, places := scores.argpartition(-k, 1)[:, -k:])
    order = (-values).argsort(1)
    return _at(values, order), _at(places, order)


def _at(rows: np.ndarray, places: np.ndarray) -> np.ndarray:
    """`take_along_axis`, in a third of the time."""
    return torch.from_numpy(rows).gather(1, torch.from_numpy(places)).numpy()
