"""A sweep's file: what is trained, and which settings are searched."""

from functools import partial, reduce
from pathlib import Path
from typing import Any, Self

from pydantic import Field, NonNegativeFloat, PositiveInt, field_validator, model_validator

from rlrecsys.core.settings import Settings, unknown
from rlrecsys.envs.registry import describe_world
from rlrecsys.recommenders.registry import AGENTS
from rlrecsys.tasks.config import TrainConfig
from rlrecsys.tasks.several import SeveralMethods, settings_of
from rlrecsys.tasks.slate import GREEDY
from rlrecsys.training.sweeps.search import Axis, Point, Search, Values, within

SIMULATED_LOG = "log.parquet"
MODELS = ("user_model", "ranker")
"""Groups of settings that may be searched beside a method's own."""


class InWorld(Settings):
    @field_validator("env", mode="before", check_fields=False)
    @classmethod
    def _describe(cls, env: Any) -> Any:
        return describe_world(env) if isinstance(env, str | Path) else env


class Simulation(InWorld):
    """The options of `rlrecsys simulate`."""

    env: dict[str, Any]
    visits: PositiveInt = 20_000
    noise: NonNegativeFloat = 1.0


class SweepConfig(Search, SeveralMethods, InWorld):
    simulate: Simulation | None = Field(None, description="write a log from a known world, and train on that")

    @model_validator(mode="before")
    @classmethod
    def _one_source(cls, values: Any) -> Any:
        given = [source for source in ("log", "env", "simulate") if values.get(source) is not None]
        if len(given) != 1 and values.keys() <= cls.model_fields.keys():
            raise ValueError("give exactly one of log, env and simulate.")
        return values | {"log": SIMULATED_LOG} if given == ["simulate"] else values

    @model_validator(mode="after")
    def _check_space(self) -> Self:
        if not self.search and len(self.methods) < 2:
            raise ValueError("search: give at least 1 setting, or list several methods under algo.")
        if self.trials < len(self.methods):
            raise ValueError(f"trials: {len(self.methods)} methods need as many trials.")
        if self.shares_a_world:
            self.axes(self.method_settings())
        elif self.scheduler == "pbt":
            raise ValueError(
                "scheduler: pbt copies weights between trials, so it tunes one agent's settings."
            )
        else:
            self.fit_axes()
        return self

    @property
    def names(self) -> list[str]:
        """The methods that are tried."""
        if self.methods or self.algo:
            return list(self.methods) or [str(self.algo)]
        only_the_ranker = all(key.startswith("ranker.") for key in self.search)
        return [GREEDY if only_the_ranker or self.method is None else self.method.name]

    @property
    def shares_a_world(self) -> bool:
        """Whether all trials train one agent in one world, so that they can be cut and copied."""
        return not self.methods and self.names[0] in AGENTS and not any("." in key for key in self.search)

    def fit_axes(self) -> dict[str, Axis]:
        axes = {key: Axis(key, values, partial(self._checked, key)) for key, values in self.search.items()}
        return ({"algo": Axis("algo", Values(choices=self.names), str)} if self.methods else {}) | axes

    def starts(self) -> list[Point]:
        """For each method, the point that is nearest to its settings as given."""
        axes = self.fit_axes()

        def given(algo: str, key: str) -> Any:
            return _setting(self.config_of(algo), path) if (path := self._path(key, algo)) else None

        return [
            within(axes, {"algo": algo} | {key: given(algo, key) for key in self.search})
            for algo in self.names
        ]

    def config_at(self, point: Point) -> TrainConfig:
        algo = point.get("algo", self.names[0])
        paths = {key: self._path(key, algo) for key in self.search}
        return self.config_of(algo, {path: point[key] for key, path in paths.items() if path})

    def unread(self, point: Point) -> list[str]:
        """The searched settings that the point's method does not have."""
        return [key for key in self.search if not self._path(key, point.get("algo", self.names[0]))]

    def _path(self, key: str, algo: str) -> str | None:
        """The dotted setting that a searched key stands for in the run of `algo`, if that reads it."""
        head, _, rest = key.partition(".")
        if head in MODELS:
            return key if self.log and (algo in AGENTS or algo == GREEDY) else None
        own = rest if rest and head in ("agent", algo) else key
        return f"agent.{own}" if own.partition(".")[0] in settings_of(algo) else None

    def _checked(self, key: str, value: Any) -> Any:
        paths = {algo: path for algo in self.names if (path := self._path(key, algo))}
        if not paths and key.partition(".")[0] in MODELS:
            raise ValueError(f"search: {key}: only click-greedy and agents read it, and only on a log.")
        if not paths:
            known = {setting for algo in self.names for setting in settings_of(algo)}
            raise ValueError(f"search: {unknown('setting', key, known or [f'{each}.*' for each in MODELS])}")
        return [_setting(self.config_of(algo, {path: value}), path) for algo, path in paths.items()].pop()


def _setting(config: TrainConfig, path: str) -> Any:
    values: Any = config.resolved()
    return reduce(lambda group, key: group.get(key), path.split("."), values)
