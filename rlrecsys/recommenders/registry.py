"""The methods that `--algo` names: every `Agent` and `FittedPolicy` that sets its own `name`."""

from collections.abc import Mapping
from typing import Any

from rlrecsys.agents.agent import AGENTS, Agent
from rlrecsys.agents.shipped import POLICIES, FittedPolicy, PolicySpec, ShippedPolicy
from rlrecsys.core.discovery import import_all
from rlrecsys.core.errors import InputError
from rlrecsys.core.settings import unknown

import_all("rlrecsys.agents")
import_all("rlrecsys.recommenders")

BASELINES = ("random", "popular", "click-greedy")
"""Scored beside every method, and without settings of their own."""

Method = type[Agent] | type[FittedPolicy]


def methods(task: str | None = None) -> dict[str, Method]:
    fitted = {name: kind for name, kind in POLICIES.items() if issubclass(kind, FittedPolicy)}
    every: dict[str, Method] = {**AGENTS, **fitted}
    return {name: every[name] for name in sorted(every) if task in (None, every[name].task)}


def method_class(name: str) -> Method:
    if name not in (known := methods()):
        raise InputError(unknown("algo", name, [*known, *BASELINES]))
    return known[name]


def build_policy(spec: PolicySpec | Mapping[str, Any]) -> ShippedPolicy:
    spec = PolicySpec.parse(spec, "policy")
    if (kind := spec.kind or spec.algo) not in POLICIES:
        raise InputError(f"{unknown('policy', kind, POLICIES)} A plug-in's package must be installed.")
    return POLICIES[kind](spec)
