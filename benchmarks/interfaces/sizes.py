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
USUAL = ["small", "1M-rows", "1M-items"]

RULES = {
    "filter": {"price": {"lte": 20}},
    "max_per": {"category": 2},
    "boost": [{"filter": {"category": "kind1"}, "weight": 2}],
    "pin": [{"item": "sku-7", "position": 1}],
}


class Figure(NamedTuple):
    wall: float
    cpu: float | None = None
    gb: float | None = None

    def seconds(self, wall: bool) -> float:
        return self.wall if wall or self.cpu is None else self.cpu
