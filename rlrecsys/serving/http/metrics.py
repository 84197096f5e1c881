"""One replica's Prometheus metrics."""

import secrets
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Histogram

SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5)


class Metrics:
    """Each series names its replica, since a scrape reaches any one of them."""

    def __init__(self) -> None:
        self.registry, self.replica = CollectorRegistry(), secrets.token_hex(4)
        self._seconds = Histogram(
            "rlrecsys_request_seconds", "Time to answer", ["replica", "route", "status"],
            buckets=SECONDS, registry=self.registry,
        )  # fmt: skip
        self._series = cache(self._seconds.labels)
        self._batch = Histogram(
            "rlrecsys_batch_size", "Lists made at once", ["replica"],
            buckets=[2**power for power in range(9)], registry=self.registry,
        )  # fmt: skip
        self._lists = Counter(
            "rlrecsys_lists", "Lists given", ["replica", "model", "source"], registry=self.registry
        )
        self._feedback = Counter(
            "rlrecsys_feedback", "Reports received", ["replica", "outcome"], registry=self.registry
        )

    def request(self, route: str, status: int, seconds: float) -> None:
        self._series(self.replica, route, status).observe(seconds)

    def batch(self, sources: list[tuple[str, str]]) -> None:
        """The model of each list, and whether it came from the policy, the fallback or the cache."""
        self._batch.labels(self.replica).observe(len(sources))
        for source in set(sources):
            self._lists.labels(self.replica, *source).inc(sources.count(source))

    def feedback(self, outcomes: list[str]) -> None:
        for outcome in set(outcomes):
            self._feedback.labels(self.replica, outcome).inc(outcomes.count(outcome))
