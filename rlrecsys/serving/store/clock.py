"""Time as the store writes it, in microseconds since 1970."""

import time

MINUTE = 60_000_000


def now() -> int:
    return time.time_ns() // 1000
