"""Items that most of those who meet them reject. They are offered to nobody."""

import torch
from torch import Tensor

from rlrecsys.core.sequences import Sequences
from rlrecsys.data.sessions.grouping import totals

DEVIATIONS = 2


def rejected_items(log: Sequences, steps: Tensor) -> tuple[int, ...]:
    """By each user's last word on an item in the `steps` marked [S].

    The share of negatives must be clearly above the midpoint between the whole log's share and 1.
    """
    if not log.has_negatives:
        return ()
    seen, size = steps if len(steps) == len(log.items) else steps[log.row_steps], int(log.items.max()) + 1
    clicks, negatives = (
        torch.from_numpy(totals(log.items.numpy()[(marked & seen).numpy()], size))
        for marked in (log.clicks, log.negatives)
    )
    overall = negatives.sum() / (clicks + negatives).sum()
    share = (1 + overall) / 2
    # Telling users apart takes a sort, so items with no unusual share of negative rows are passed first.
    suspect = (negatives > DEVIATIONS**2) & (negatives > min(1.25 * overall, share) * (clicks + negatives))
    if not suspect.any():
        return ()
    rows = (suspect[log.items] & seen & (log.clicks | log.negatives)).nonzero()[:, 0]
    owners = torch.searchsorted(log.row_offsets[log.step_offsets], rows, right=True)
    rows = rows[log.last_words(owners, rows)]
    users = log.items[rows].bincount(minlength=len(suspect))
    against = log.items[rows[log.negatives[rows]]].bincount(minlength=len(suspect))
    clear = against - share * users > DEVIATIONS * torch.sqrt(share * (1 - share) * users)
    return tuple(clear.nonzero()[:, 0].tolist())
