"""Answer HTTP requests from a run."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from io import StringIO
from pathlib import Path
from typing import Any

from rlrecsys.bundle.storage import load
from rlrecsys.core.errors import InputError
from rlrecsys.core.local_ray import environment, local_ray
from rlrecsys.serving.defaults import LOOPBACK
from rlrecsys.serving.listener import free_port
from rlrecsys.serving.options import ServeOptions
from rlrecsys.serving.store.feedback_store import Store


@contextmanager
def serving(
    run: str | Path, port: int = 8000, *, host: str = LOOPBACK, replicas: int = 1, **settings: Any
) -> Iterator[str]:
    """Serve `run` for the length of a `with` block, and give its URL. Port 0 picks a free one.

    `settings` are the other options of `rlrecsys serve`, such as `store` and `explore`.
    """
    options = ServeOptions.parse({"run": run} | settings, "")
    options.check_host(host)
    port = free_port(port, host)
    _check(options)

    import ray
    from ray import serve as ray_serve

    from rlrecsys.serving.application import Recommendations

    with ExitStack() as stopping, ExitStack() as stack:
        stack.enter_context(environment(RAY_worker_niceness="0"))  # at 15, any busy process starves a replica
        stack.enter_context(local_ray())
        if (status := ray_serve.status()).proxies or status.applications:
            raise InputError(
                "Ray Serve is already running on this process's Ray. "
                "Add rlrecsys.serving.application:build to it, or serve from another process."
            )
        stack.callback(ray_serve.shutdown)
        # Serve's controller stops by killing itself, which Ray soon reports on stdout as a failure.
        stack.callback(stopping.enter_context, redirect_stdout(StringIO()))
        ray_serve.start(proxy_location="Disabled", logging_config={"log_level": "ERROR"})
        # No CPU is reserved, since a replica that found none free would wait for ever.
        here = {"num_cpus": 0, "label_selector": {"ray.io/node-id": ray.get_runtime_context().get_node_id()}}
        deployment = Recommendations.options(num_replicas=replicas, ray_actor_options=here)  # type: ignore[attr-defined]
        ray_serve.run(deployment.bind(options, (host, port)), name="rlrecsys")
        yield f"http://{host}:{port}"


def serve(
    run: str | Path, port: int = 8000, on_ready: Callable[[str], None] | None = None, **settings: Any
) -> None:
    """Serve `run` until SIGINT or SIGTERM. `on_ready` is called with the URL. `settings` go to `serving`."""
    with serving(run, port, **settings) as url:
        if on_ready:
            on_ready(url)
        with suppress(KeyboardInterrupt, SystemExit):  # Ray turns SIGTERM into the latter
            while True:  # short sleeps, since Ctrl-C does not interrupt an endless wait once Polars is loaded
                time.sleep(0.2)


def _check(options: ServeOptions) -> None:
    """A bad run or store fails here with its reason, rather than later in a replica."""
    load(options.run)
    with Store(options.run, options.store, "create"):
        pass
