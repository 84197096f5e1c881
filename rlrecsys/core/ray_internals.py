"""Every use of Ray that its public API does not cover. Check these against the source of a new Ray."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import ray
from ray._private import ray_constants

from rlrecsys.core.settings import read_yaml

HEAD = {"node:__internal_head__": 0.001}


@contextmanager
def _replaced(module: Any, name: str, value: Any) -> Iterator[None]:
    """Ray reads some switches once, on import, so the environment is too late for them."""
    before = getattr(module, name)
    setattr(module, name, value)
    try:
        yield
    finally:
        setattr(module, name, before)


def results_in(folder: Path) -> AbstractContextManager[None]:
    """In place of ~/ray_results."""
    from ray.tune.trainable import trainable

    return _replaced(trainable, "DEFAULT_STORAGE_PATH", str(folder))


def no_stack_trace_on_sigterm() -> AbstractContextManager[None]:
    return _replaced(ray_constants, "RAY_DISABLE_FAILURE_SIGNAL_HANDLER", True)


def on_loopback() -> AbstractContextManager[None]:
    return _replaced(ray_constants, "ENABLE_RAY_CLUSTER", False)


def forget_token() -> None:
    ray._raylet.AuthenticationTokenLoader.instance().reset_cache()


def serve_host() -> str:
    from ray.serve.context import _get_global_client

    return _get_global_client().http_config.host


def stop_syncing_runners(config: Any) -> None:
    """RLlib would exchange the runners' connector states at every iteration."""
    config._dont_auto_sync_env_runner_states = True


def autoscaling_config() -> dict[str, Any]:
    """The cluster file that the autoscaler works from, if there is one.

    Ray publishes it nowhere, so its path is taken from the command line of the autoscaler on the head.
    """
    read = ray.remote(_read_autoscaling_config).options(num_cpus=0, resources=HEAD)
    return ray.get(read.remote())


def _read_autoscaling_config() -> dict[str, Any]:
    import psutil

    ours = f"--gcs-address={ray.get_runtime_context().gcs_address}"
    commands = (process.info["cmdline"] or [] for process in psutil.process_iter(["cmdline"]))
    for word in (word for command in commands if ours in command for word in command):
        if word.startswith("--autoscaling-config="):
            return read_yaml(Path(word.partition("=")[2]).expanduser())
    return {}
