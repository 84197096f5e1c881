"""The Ray Serve application. Its import path for `serve run` and `serve deploy` ends in `:build`."""

import asyncio
import gc
from contextlib import suppress

from ray import serve
from starlette.types import ASGIApp

from rlrecsys.core.ray_internals import serve_host
from rlrecsys.serving.batching import MAX_BATCH
from rlrecsys.serving.http.api import build_api
from rlrecsys.serving.listener import CONNECTIONS, Listener
from rlrecsys.serving.options import ServeOptions
from rlrecsys.serving.service import Service
from rlrecsys.serving.store.database import StoreError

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
    listener: Listener | None = None

    async def __init__(self, options: ServeOptions, address: tuple[str, int] | None = None) -> None:  # type: ignore[misc]
        """With an `address` it listens there itself, and needs no proxy."""
        options.check_host(address[0] if address else serve_host())  # a config file may name any host
        self.service = Service(options)
        self.api = build_api(self.service)
        gc.freeze()
        gc.set_threshold(YOUNG_OBJECTS)
        if address:
            self.listener = Listener(self.api, *address)

    def __serve_build_asgi_app__(self) -> ASGIApp:
        return self.api

    async def check_health(self) -> None:
        """Keeps an idle replica up to date. A new replica would not mend the store, so that fails nothing."""
        if self.listener and self.listener.serving.done():
            raise RuntimeError("the replica has stopped listening") from self.listener.serving.exception()
        with suppress(StoreError, TimeoutError):
            await asyncio.wait_for(self.service.follow(), 1)

    async def __del__(self) -> None:
        if self.listener:
            await self.listener.close()


def build(options: ServeOptions) -> serve.Application:
    return Recommendations.bind(options)  # type: ignore[attr-defined]
