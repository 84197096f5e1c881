"""The highest allowed scores of each row, several times faster than `topk` where rows are long."""

import numpy as np
import torch
from torch import Tensor

FEWEST_SCORES, NARROWEST, MOST_SPARE = 30_000, 4000, 64
HIGHEST = np.float32(3e38)


def top_k(scores: Tensor, mask: Tensor, k: int, masked: float) -> tuple[Tensor, Tensor]:
    """What `mask` forbids counts as `masked`, which is negative."""

    def searched(scores: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        return scores.where(mask, masked).topk(k)

    plain = scores.is_cpu and scores.dtype == torch.float and not scores.requires_grad and k
    if not plain or scores.numel() < FEWEST_SCORES or scores.shape[1] < max(NARROWEST, 8 * (k + MOST_SPARE)):
        return searched(scores, mask)
    best, choices, sure = map(
        torch.from_numpy, _sifted(scores.numpy(), mask.expand_as(scores).numpy(), k, masked)
    )
    if not sure.all():
        best[~sure], choices[~sure] = searched(scores[~sure], mask.expand_as(scores)[~sure])
    return best, choices


def _sifted(scores: np.ndarray, mask: np.ndarray, k: int, masked: float) -> tuple[np.ndarray, ...]:
    """Searches only the groups of scores with the highest maxima, and says which rows are sure."""
    count, width = scores.shape
    barred = width - np.count_nonzero(mask) // count
    spare = min(MOST_SPARE, 8 + 2 * barred)  # groups, since the maxima of some will be barred
    if barred > width / 20:  # `where` would branch, and a partition is slow among equal values
        floor = np.linspace(masked, 2 * masked, width, dtype=np.float32)
        scores, spare = np.minimum(scores, mask * HIGHEST + floor), 0
    rows, kept = np.arange(count)[:, None], k + 1 + spare
    size = max(2, int((width / kept / 3) ** 0.5))
    groups = width // size
    maxima = scores[:, : size * groups].reshape(count, size, groups).max(1)
    highest = maxima.argpartition(-kept, 1)[:, -kept:]
    members = (highest[:, None] + groups * np.arange(size)[:, None]).reshape(count, -1)
    pool = np.concatenate([members, np.tile(np.arange(size * groups, width), (count, 1))], 1)
    values = (
        scores[rows, pool]
        if not spare
        else np.where(mask[rows, pool], scores[rows, pool], np.float32(masked))
    )
    places = values.argpartition(-k - 1, 1)[:, -k - 1 :]
    places = places[rows, (-values[rows, places]).argsort(1)]
    best = values[rows, places]
    # How a tie is broken depends on the whole row, and a saved policy must keep its answers.
    sure = (best[:, :-1] > best[:, 1:]).all(1) & (best[:, k - 1] > maxima[rows, highest[:, :1]][:, 0])
    return np.ascontiguousarray(best[:, :k]), pool[rows, places[:, :k]], sure & (best[:, k - 1] > masked)
