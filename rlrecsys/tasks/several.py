"""Several methods under one config, for `compare` and for sweeps."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import Field, model_validator

from rlrecsys.core.settings import nested, unknown
from rlrecsys.recommenders.registry import BASELINES, method_class
from rlrecsys.tasks.config import TrainConfig


class SeveralMethods(TrainConfig):
    """`algo` may be a list. A setting under `agent` is then for every method that has it.

    One under `agent.METHOD` is for that method alone.
    """

    methods: dict[str, dict[str, Any]] = Field({}, description="each of a list, with its own settings")

    @model_validator(mode="before")
    @classmethod
    def _listed_methods(cls, values: Any) -> Any:
        if not isinstance(names := values.get("algo"), list | tuple):
            return values
        names, agent = list(dict.fromkeys(map(str, names))), values.get("agent") or {}
        if not names or not isinstance(agent, Mapping):
            raise ValueError("algo: list at least one method, and give agent as lines of 'key: value'.")
        known = {setting for name in names for setting in settings_of(name)}.union(names)
        for key in agent.keys() - known:
            raise ValueError(f"agent: {unknown('setting', key, known)}")
        if any(not isinstance(agent.get(name, {}), Mapping) for name in names):
            raise ValueError("agent: give a method's own settings as METHOD.SETTING.")
        methods = {
            name: nested(agent.get(name, {}), {key: agent[key] for key in agent.keys() & settings_of(name)})
            for name in names
        }
        first = next((name for name in names if name not in BASELINES), None)
        task = values.get("task") or (first and method_class(first).task)
        return values | {"algo": None, "agent": {}, "methods": methods, "task": task}

    @model_validator(mode="after")
    def _check_methods(self) -> Self:
        for name in self.methods:
            self.config_of(name)
        return self

    def config_of(self, algo: str | None, changes: Mapping[str, Any] | None = None) -> TrainConfig:
        """The run of one method, with the dotted `changes`."""
        shared = {key: value for key, value in self if key in TrainConfig.model_fields}
        shared |= {group: shared[group].model_dump() for group in ("user_model", "ranker")}
        own = {"algo": algo, "agent": self.methods.get(str(algo), self.agent)}
        return TrainConfig.parse(nested(changes or {}, shared | own), str(algo) if self.methods else "")


def settings_of(algo: str) -> set[str]:
    return set() if algo in BASELINES else set(method_class(algo).config_class.model_fields)
