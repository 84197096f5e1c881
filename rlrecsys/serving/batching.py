"""Jobs that arrive together are done together. `serve.batch` does the same at several times the cost."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

from rlrecsys.serving.store.database import StoreError

MAX_BATCH = 128
QUIET_TURNS = 4
"""The event loop accepts one connection a turn, and needs so many turns to make a job of it."""

Job = TypeVar("Job")
Result = TypeVar("Result")


class Batcher(Generic[Job, Result]):
    """Nobody waits for company: a batch is whatever arrived while the last one was being done."""

    def __init__(self, work: Callable[[Sequence[Job]], Awaitable[Sequence[Result]]]) -> None:
        self._work = work
        self._waiting: list[tuple[Job, asyncio.Future[Result | Exception]]] = []
        self._worker: asyncio.Task[None] | None = None

    async def __call__(self, job: Job) -> Result:
        self._waiting.append((job, pending := asyncio.get_running_loop().create_future()))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._drain())
        if isinstance(outcome := await pending, Exception):
            raise outcome
        return outcome

    async def _drain(self) -> None:
        while self._waiting:
            await self._admit()
            batch, self._waiting = self._waiting[:MAX_BATCH], self._waiting[MAX_BATCH:]
            jobs, futures = zip(*batch, strict=True)
            for pending, outcome in zip(futures, await self._isolated(jobs), strict=True):
                if not pending.cancelled():
                    pending.set_result(outcome)

    async def _admit(self) -> None:
        """Let in what is at the door. A batch is one long turn, so a burst would otherwise wait outside."""
        admitted = 0
        while admitted < len(self._waiting) < MAX_BATCH:
            admitted = len(self._waiting)
            for _ in range(QUIET_TURNS):
                await asyncio.sleep(0)

    async def _isolated(self, jobs: Sequence[Job]) -> list[Result | Exception]:
        """Each job's result or error. Should a job break its batch, the others are done without it."""
        try:
            return list(await self._work(jobs))
        except Exception as error:
            if len(jobs) == 1 or isinstance(error, StoreError):
                return [error] * len(jobs)
        return [outcome for job in jobs for outcome in await self._isolated([job])]
