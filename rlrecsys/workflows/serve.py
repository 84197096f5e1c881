"""Answer HTTP requests from a run."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from io import StringIO
from pathlib import Path

from rlrecsys.bundle.recommender import load
from rlrecsys.core.errors import InputError
from rlrecsys.core.local_ray import environment, local_ray, scratch_folder
from rlrecsys.serving.fast_path import HOST, fast_path, free_port


@contextmanager
def serving(run: str | Path, port: int = 8000) -> Iterator[str]:
    """Serve `run` on loopback while the block lasts, and give its URL. Port 0 picks a free one."""
    port = free_port(port)
    load(run)  # a bad run fails here with its reason, rather than later in a replica

    # Imported before the switches are set, so that they do not outlive this server in our process.
    from ray import serve as ray_serve

    from rlrecsys.serving.application import Arguments, build

    with ExitStack() as stopping, ExitStack() as stack:
        stack.enter_context(environment(**fast_path(stack.enter_context(scratch_folder()))))
        stack.enter_context(local_ray())
        if ray_serve.status().proxies:
            raise InputError(
                "Ray Serve is already running on this process's Ray. "
                "Add rlrecsys.serving.application:build to it, or serve from another process."
            )
        stack.callback(ray_serve.shutdown)
        # Serve's controller stops by killing itself, which Ray soon reports on stdout as a failure.
        stack.callback(stopping.enter_context, redirect_stdout(StringIO()))
        ray_serve.start(http_options={"host": HOST, "port": port}, logging_config={"log_level": "ERROR"})
        ray_serve.run(build(Arguments(run=Path(run))), name="rlrecsys")
        yield f"http://{HOST}:{port}"


def serve(run: str | Path, port: int = 8000, on_ready: Callable[[str], None] | None = None) -> None:
    """Serve `run` until SIGINT or SIGTERM. `on_ready` is given the URL once it answers."""
    with serving(run, port) as url:
        if on_ready:
            on_ready(url)
        with suppress(KeyboardInterrupt, SystemExit):  # Ray turns SIGTERM into the latter
            while True:  # short sleeps, since Ctrl-C does not interrupt an endless wait once Polars is loaded
                time.sleep(0.2)
