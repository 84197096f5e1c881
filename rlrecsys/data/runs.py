"""Grouping with NumPy, which costs microseconds on twenty rows and little more per row on millions."""

import numpy as np


def changes(keys: np.ndarray) -> np.ndarray:
    """True at the first row of each run of equal keys."""
    starts = np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], out=starts[1:])
    return starts


def latest(marked: np.ndarray) -> np.ndarray:
    """For each row, the nearest marked row at or before it."""
    return np.maximum.accumulate(np.arange(len(marked)) * marked)


def pair(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """One key that sorts like two, each from -1 up to 2³¹."""
    return (first << 32) + (second + 1)


def leaders(keys: np.ndarray) -> np.ndarray:
    """For each row, the first row with the same key."""
    starts = changes(keys)
    heads = keys[starts]
    if changes(np.sort(heads)).all():
        return latest(starts)
    _, firsts, groups = np.unique(heads, return_index=True, return_inverse=True)
    return np.flatnonzero(starts)[firsts[groups]][starts.cumsum() - 1]


def is_sorted(keys: np.ndarray) -> bool:
    return bool((keys[1:] >= keys[:-1]).all())


def stable_order(keys: np.ndarray) -> np.ndarray:
    """A stable argsort of keys below 2³¹, several times faster than NumPy's."""
    packed = (keys << 32) | np.arange(len(keys))
    packed.sort()
    return packed & 0xFFFFFFFF


def running_max(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The greatest value so far, starting afresh in each of the ascending `groups`."""
    if not ((values[1:] < values[:-1]) & (groups[1:] == groups[:-1])).any():
        return values
    distinct, ranks = np.unique(values, return_inverse=True)
    return distinct[np.maximum.accumulate((groups << 32) | ranks) & 0xFFFFFFFF]
