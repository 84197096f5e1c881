"""A replica's care of its store, in the background: whether it takes writes, and what has expired."""

import asyncio
import logging
import time
from concurrent.futures import Future, ThreadPoolExecutor

from rlrecsys.serving.store.database import StoreError
from rlrecsys.serving.store.feedback_store import Store

PROBE_SECONDS = 2
EXPIRY_SECONDS = 600

logger = logging.getLogger(__name__)


class Upkeep:
    def __init__(self, store: Store, retention_days: float | None) -> None:
        self._store, self._retention_days = store, retention_days
        self._threads = ThreadPoolExecutor(2, "rlrecsys-upkeep")
        self._probe: Future[None] | None = None
        self._expiry_due = time.monotonic()
        self.expiry: Future[None] | None = None
        self.expire_when_due()

    async def check(self) -> None:
        """Raises a `StoreError` unless the store takes a write promptly. Callers share one probe."""
        if self._probe is None or self._probe.done():
            self._probe = self._threads.submit(self._store.probe)
        try:
            await asyncio.wait_for(asyncio.shield(asyncio.wrap_future(self._probe)), PROBE_SECONDS)
        except TimeoutError:
            raise StoreError(f"{self._store.name}: took no write within {PROBE_SECONDS} seconds") from None

    def expire_when_due(self) -> None:
        idle = self.expiry is None or self.expiry.done()
        if self._retention_days and idle and time.monotonic() >= self._expiry_due:
            self._expiry_due = time.monotonic() + EXPIRY_SECONDS
            self.expiry = self._threads.submit(self._expire, self._retention_days)

    def _expire(self, days: float) -> None:
        try:
            self._store.expire(days)
        except StoreError as error:
            logger.error("old feedback could not be deleted: %s", error)
