"""The methods that `--algo` names: every `Agent` and `FittedPolicy` that sets its own `name`."""

from rlrecsys.agents.agent import AGENTS, Agent
from rlrecsys.agents.shipped import POLICIES, FittedPolicy, build_policy
from rlrecsys.core.discovery import import_all
from rlrecsys.core.errors import InputError
from rlrecsys.core.settings import unknown

__all__ = ["AGENTS", "BASELINES", "DEFAULTS", "build_policy", "method_class", "methods"]

import_all("rlrecsys.agents")

BASELINES = ("random", "popular", "click-greedy")
"""Scored beside every method, and without settings of their own."""

DEFAULTS = {"slate": "ppo", "basket": "hrl4ba", "chain": "deepchain"}
"""For each task."""

Method = type[Agent] | type[FittedPolicy]


def methods(task: str | None = None) -> dict[str, Method]:
    fitted = {name: kind for name, kind in POLICIES.items() if issubclass(kind, FittedPolicy)}
    every: dict[str, Method] = {**AGENTS, **fitted}
    return {name: every[name] for name in sorted(every) if task in (None, every[name].task)}


def method_class(name: str) -> Method:
    if name not in (known := methods()):
        raise InputError(unknown("algo", name, [*known, *BASELINES]))
    return known[name]
