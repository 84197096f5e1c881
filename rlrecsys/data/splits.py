"""Which steps train, validate and test, and where a cut hides whether the user left."""

from enum import IntEnum

import numpy as np
import torch
from torch import Tensor

from rlrecsys.core.sequences import Sequences

PAUSE_QUANTILE = 0.99


class Part(IntEnum):
    TRAIN = 0
    VALIDATION = 1
    TEST = 2
    NEW = 3  # in retraining, what came after the rows of the earlier run
    ALL = 4  # no step's own part: `parts <= Part.ALL` takes every step


SPLIT = (Part.TRAIN, Part.VALIDATION, Part.TEST)

Cuts = tuple[float, float]
"""The times at which validation and test begin."""


def split_in_time(times: Tensor, held_out: float) -> Tensor:
    """Two cuts for all users, each at the change of time nearest to its share."""
    from rlrecsys.data.sessions.grouping import changes  # methods import this module, and load without Polars

    count = len(times)
    size = max(round(held_out * count), 1) if held_out and count >= len(SPLIT) else 0
    if not size:
        return torch.zeros(count, dtype=torch.long)
    ascending = np.sort(times.numpy())
    earlier = np.flatnonzero(changes(ascending))  # how many steps come before each distinct time
    if len(earlier) < len(SPLIT):  # equal times have to be cut somewhere
        return split_in_time(times.argsort(stable=True).argsort().double(), held_out)
    test = max(_nearest(earlier, count - size), 2)
    validation = _nearest(earlier[1:test], earlier[test] - size) + 1
    return split_at(times, (ascending[earlier[validation]], ascending[earlier[test]]))


def split_at(times: Tensor, cuts: Cuts) -> Tensor:
    return ((times >= cuts[0]).char() + (times >= cuts[1])).long()


def cuts(times: Tensor, parts: Tensor) -> Cuts | None:
    """Those that give these `parts`, if any do."""
    validation, test = (float(times.where(parts >= part, torch.inf).min()) for part in SPLIT[1:])
    return (validation, test) if split_at(times, (validation, test)).equal(parts) else None


def _nearest(ascending: np.ndarray, value: int) -> int:
    below = max(int(ascending.searchsorted(value)) - 1, 0)
    return below + int(np.abs(ascending[below : below + 2] - value).argmin())


def split_last(sequences: Sequences) -> Tensor:
    """Each user's last step tests and the one before validates, if that leaves one to train on."""
    parts = torch.zeros(len(sequences.times), dtype=torch.long)
    stops = sequences.step_offsets[1:][sequences.step_offsets.diff() >= len(SPLIT)]
    parts[stops - 1], parts[stops - 2] = Part.TEST, Part.VALIDATION
    return parts


def leave_known(sequences: Sequences, seen: Tensor, gap: float, cut_in_time: bool) -> Tensor:
    """The `seen` steps that were watched for long enough to tell a leave from a pause.

    Steps near the boundary go whatever their outcome: to drop only the last ones would drop only leaves.
    """
    times = sequences.times
    pauses = times.diff()[(seen[1:] & ~sequences.ends[:-1])]
    margin = (
        min(gap, float(pauses.kthvalue(int(PAUSE_QUANTILE * (len(pauses) - 1)) + 1)[0])) if len(pauses) else 0
    )
    boundary = times[seen].max() if cut_in_time else times.max()
    known = seen & (times <= boundary - margin)
    if not cut_in_time:  # only the held-out step after it could tell
        known[:-1] &= seen[1:] | (sequences.step_users.diff() > 0)
    return known
