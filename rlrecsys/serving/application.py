"""The Ray Serve application. Its import path for `serve run` and `serve deploy` ends in `:build`."""

import asyncio
import gc
from contextlib import suppress

from fastapi import FastAPI
from ray import serve

from rlrecsys.core.ray_internals import serve_host
from rlrecsys.serving.answers import Reply
from rlrecsys.serving.fast_path import CONNECTIONS
from rlrecsys.serving.http.api import build_api, isolated
from rlrecsys.serving.http.messages import Feedback
from rlrecsys.serving.options import ServeOptions
from rlrecsys.serving.queries import Query
from rlrecsys.serving.service import Service
from rlrecsys.serving.store.database import StoreError

MAX_BATCH = 128
YOUNG_OBJECTS = 50_000
"""At Python's 700, the objects of the requests under way are searched for cycles many times in each batch."""


@serve.deployment(
    # Serve counts a request from its first byte, so the real limit is the door's, which counts whole ones.
    max_ongoing_requests=CONNECTIONS,
    max_queued_requests=MAX_BATCH,
    graceful_shutdown_wait_loop_s=0.1,
    health_check_period_s=2,
    logging_config={"enable_access_log": False},
)
@serve.ingress()
class Recommendations:
    def __init__(self, options: ServeOptions) -> None:
        options.check_host(serve_host())  # a config file may name any address
        self.service = Service(options)
        gc.set_threshold(YOUNG_OBJECTS)

    def __serve_build_asgi_app__(self) -> FastAPI:
        return build_api(self.service, self.answer, self.record)

    # Nobody waits for company: a batch is whatever arrived while the last one was answered.
    @serve.batch(max_batch_size=MAX_BATCH, batch_wait_timeout_s=0)
    async def answer(self, queries: list[Query]) -> list[Reply | Exception]:
        await _admit(2 * len(queries))
        return await isolated(self.service.recommend, queries)

    @serve.batch(max_batch_size=MAX_BATCH, batch_wait_timeout_s=0)
    async def record(self, reports: list[Feedback]) -> list[bool | Exception]:
        await _admit(2 * len(reports))
        return await isolated(self.service.feedback, reports)

    async def check_health(self) -> None:
        """Keeps an idle replica up to date. A new replica would not mend the store, so that fails nothing."""
        with suppress(StoreError, TimeoutError):
            await asyncio.wait_for(self.service.follow(), 1)


async def _admit(connections: int) -> None:
    """The event loop accepts one connection a turn, and a batch is one long turn.

    Without more turns a burst would wait outside for minutes, where it can be neither answered nor refused.
    """
    for _ in range(connections):
        await asyncio.sleep(0)


def build(options: ServeOptions) -> serve.Application:
    return Recommendations.bind(options)  # type: ignore[attr-defined]
