"""The highest allowed scores of each row, several times faster than `topk` where rows are long."""

import torch
from torch import Tensor

GROUP, SPARE_GROUPS = 64, 16
"""Long rows are sifted in groups of scores. Some more are searched than needed, as some scores are masked."""


def top_k(scores: Tensor, mask: Tensor, k: int, masked: float) -> tuple[Tensor, Tensor]:
    """What `mask` forbids counts as `masked`. Only the groups with the highest maxima are searched."""

    def searched(scores: Tensor, mask: Tensor, k: int) -> tuple[Tensor, Tensor]:
        return scores.where(mask, scores.new_tensor(masked)).topk(k)

    (rows, width), count = scores.shape, k + SPARE_GROUPS
    if width < 8 * count * GROUP or not scores.is_cpu:
        return searched(scores, mask, k)
    maxima, highest = scores.unfold(1, GROUP, GROUP).amax(2).topk(count, sorted=False)
    members = (GROUP * highest[..., None] + torch.arange(GROUP)).flatten(1)
    pool = torch.cat([members, torch.arange(width - width % GROUP, width).expand(rows, -1)], 1)
    best, places = searched(scores.gather(1, pool), mask.gather(1, pool), k + 1)
    # How a tie is broken depends on the whole row, and a saved policy must keep its answers.
    sure = (best[:, :-1] > best[:, 1:]).all(1) & (best[:, k - 1] > maxima.amin(1))
    if not sure.any():
        return searched(scores, mask, k)
    best, choices = best[:, :k].clone(), pool.gather(1, places[:, :k])
    best[~sure], choices[~sure] = searched(scores[~sure], mask[~sure], k)
    return best, choices
