"""The inputs, and what is measured on them."""

from typing import NamedTuple


class Size(NamedTuple):
    rows: int  # of the log to train on
    items: int
    later_rows: int  # of the log to recommend for, evaluate on and retrain with, and of the store


SIZES = {
    "small": Size(10_000, 200, 10_000),
    "1M-rows": Size(1_000_000, 500, 1_000_000),
    "10M-rows": Size(10_000_000, 500, 10_000_000),
    "100k-items": Size(200_000, 100_000, 10_000),
    "1M-items": Size(200_000, 1_000_000, 10_000),
}
GROWTH = {"rows": ("1M-rows", "10M-rows"), "items": ("100k-items", "1M-items")}
"""Each is a tenfold step."""


class Figure(NamedTuple):
    wall: float
    cpu: float | None = None
    gb: float | None = None

    def seconds(self, wall: bool) -> float:
        return self.wall if wall or self.cpu is None else self.cpu
