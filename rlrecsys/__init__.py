"""Recommenders optimised for the whole visit. Each command of the CLI is one function here."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rlrecsys.bundle.storage import load
    from rlrecsys.core.errors import InputError, RlrecsysError
    from rlrecsys.tasks.simulation import simulate
    from rlrecsys.workflows.compare import compare
    from rlrecsys.workflows.demo import demo
    from rlrecsys.workflows.evaluate import evaluate
    from rlrecsys.workflows.export import export
    from rlrecsys.workflows.inspect import inspect
    from rlrecsys.workflows.keep_fresh import keep_fresh
    from rlrecsys.workflows.recommend import recommend
    from rlrecsys.workflows.retrain import retrain
    from rlrecsys.workflows.serve import serve
    from rlrecsys.workflows.sweep import sweep
    from rlrecsys.workflows.track import track
    from rlrecsys.workflows.train import train

__all__ = [
    "InputError", "RlrecsysError", "compare", "demo", "evaluate", "export", "inspect", "keep_fresh", "load",
    "recommend", "retrain", "serve", "simulate", "sweep", "track", "train",
]  # fmt: skip

_HOMES = {
    "simulate": "tasks.simulation",
    "load": "bundle.storage",
    "InputError": "core.errors",
    "RlrecsysError": "core.errors",
}


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    """Import on first use, since torch and Ray take seconds."""
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name not in __all__:
        raise AttributeError(f"module 'rlrecsys' has no attribute '{name}'")
    return getattr(import_module(f"rlrecsys.{_HOMES.get(name, f'workflows.{name}')}"), name)
