"""A replica that listens for itself. Serve's proxy and ingress take longer over a request than the model."""

import asyncio
import socket
from random import SystemRandom

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from rlrecsys.core.errors import InputError
from rlrecsys.serving.defaults import LOOPBACK

CONNECTIONS, MAX_HEAD_BYTES = 4096, 2**16
IDLE_SECONDS, DRAINING_SECONDS = 90, 5
SPARE_PORTS = range(20_000, 32_768)
"""Below those that the system hands out, any of which Ray may take while it starts."""


class Listener:
    """All replicas of a machine share one port, and the system deals the connections out among them."""

    def __init__(self, app: ASGIApp, host: str, port: int) -> None:
        config = uvicorn.Config(
            app,
            http=_BoundedHeads,
            ws="none",
            lifespan="off",
            backlog=CONNECTIONS,
            timeout_keep_alive=IDLE_SECONDS,
            timeout_graceful_shutdown=DRAINING_SECONDS,
            proxy_headers=False,
            server_header=False,
            access_log=False,
            log_config=None,
            log_level="error",
        )
        shared = socket.create_server((host, port), backlog=CONNECTIONS, reuse_port=True)
        self._server = uvicorn.Server(config)
        self.serving = asyncio.create_task(self._server.serve([shared]))

    async def close(self) -> None:
        """Requests under way still finish."""
        self._server.should_exit = True
        await self.serving


class _BoundedHeads(HttpToolsProtocol):
    """Uvicorn would keep any amount of a request's line and headers in memory."""

    _head_bytes: int | None = None  # None outside a head

    def on_message_begin(self) -> None:
        self._head_bytes = 0
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        super().on_headers_complete()

    def data_received(self, data: bytes | memoryview) -> None:
        if self._head_bytes is not None:
            self._head_bytes += len(data)
        super().data_received(data)
        if (self._head_bytes or 0) > MAX_HEAD_BYTES:
            self.send_400_response("The headers are too long.")


def free_port(wanted: int = 0, host: str = LOOPBACK) -> int:
    """`wanted` if it can be listened on, or for 0 another port that can."""
    for port in [wanted] if wanted else SystemRandom().sample(SPARE_PORTS, 20):
        try:
            with socket.create_server((host, port)):
                return port
        except (OSError, OverflowError) as error:
            reason = str(error).partition(" (while")[0]
    raise InputError(f"cannot listen on {host}:{wanted}: {reason}. Change --port or --host.")
