"""Items that most of those who meet them reject. They are offered to nobody."""

import torch
from torch import Tensor

from rlrecsys.core.sequences import Sequences

DEVIATIONS = 2


def rejected_items(log: Sequences, steps: Tensor) -> tuple[int, ...]:
    """By each user's last word on an item in the `steps` marked [S].

    The share of negatives must be clearly above the midpoint between the whole log's share and 1.
    """
    if not log.has_negatives:
        return ()
    rows = ((log.clicks | log.negatives) & steps[log.row_steps]).nonzero()[:, 0]
    suspect = (
        log.items[rows[log.negatives[rows]]].bincount(minlength=int(log.items.max()) + 1) > DEVIATIONS**2
    )
    share = (1 + log.negatives[rows].float().mean()) / 2
    rows = rows[suspect[log.items[rows]]]
    rows = rows[log.last_words(log.step_users[log.row_steps[rows]], rows)]
    users = log.items[rows].bincount(minlength=len(suspect))
    against = log.items[rows[log.negatives[rows]]].bincount(minlength=len(suspect))
    clear = against - share * users > DEVIATIONS * torch.sqrt(share * (1 - share) * users)
    return tuple(clear.nonzero()[:, 0].tolist())
