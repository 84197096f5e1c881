"""What a sweep searches, how, and for how long."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, model_validator

from rlrecsys.agents.agent import AgentConfig
from rlrecsys.core.errors import InputError
from rlrecsys.core.settings import Settings

Point = dict[str, Any]
"""A value for each searched setting."""


class Values(Settings):
    """A range, or a list of choices."""

    low: float | None = None
    high: float | None = None
    log: bool = Field(False, description="draw evenly in the logarithm")
    choices: list[Any] = Field(default_factory=list)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.choices and (self.low, self.high, self.log) == (None, None, False):
            return self
        if self.choices or self.low is None or self.high is None or self.low >= self.high:
            raise ValueError("give a list of choices, or a range {low: ..., high: ...} with low below high.")
        if self.log and self.low <= 0:
            raise ValueError("a log range must start above 0.")
        return self


class Axis:
    """The values of one setting. `checked` refuses a value, or gives it in the setting's own type."""

    def __init__(self, name: str, values: Values, checked: Callable[[Any], Any]) -> None:
        typed = [checked(value) for value in values.choices or [values.low, values.high]]
        self.is_range, self.log = not values.choices, values.log
        self.values = [value for place, value in enumerate(typed) if value not in typed[:place]]
        if self.is_range and type(typed[0]) not in (int, float):
            raise InputError(f"search: {name}: is not a number, so list its choices.")

    def nearest(self, value: Any) -> Any:
        if value in self.values:
            return value
        if not all(isinstance(each, int | float) for each in (value, *self.values)):
            return self.values[0]
        if self.is_range:
            return min(max(value, self.values[0]), self.values[1])
        return min(self.values, key=lambda choice: abs(choice - value))


def _listed(values: Any) -> Any:
    return values if isinstance(values, Mapping | Values) else {"choices": values}


class Search(Settings):
    search: dict[str, Annotated[Values, BeforeValidator(_listed)]] = Field(default_factory=dict)
    scheduler: Literal["asha", "pbt", "optuna"] = "asha"
    trials: PositiveInt = 12
    minutes: PositiveFloat | None = Field(None, description="stop the trials after this long")
    parallel: PositiveInt | None = Field(None, description="trials at once; by default as many as fit")
    interval: PositiveInt = Field(
        2, description="validations until ASHA's first cut, or between PBT's copies"
    )
    reduction: float = Field(3, gt=1, description="ASHA keeps one trial in this many at each cut")

    @model_validator(mode="after")
    def _check_search(self) -> Self:
        if "validations" in self.search:
            raise ValueError("search: trials are compared at each validation, so their number cannot vary.")
        if self.scheduler == "pbt" and self.parallel:
            raise ValueError("parallel: pbt takes turns through its whole population. Set trials instead.")
        return self

    def axes(self, base: AgentConfig) -> dict[str, Axis]:
        """Of one agent in one world."""

        def checked(name: str, value: Any) -> Any:
            return getattr(with_point(base, {name: value}, "search"), name)

        for name in sorted(self.search.keys() & base.of_the_world):
            raise InputError(
                f"search: {name}: it shapes the world, and all trials share one. Set it under agent."
            )
        return {name: Axis(name, values, partial(checked, name)) for name, values in self.search.items()}


def with_point(base: AgentConfig, point: Point, source: str = "agent") -> AgentConfig:
    return base.parse(base.model_dump() | point, source)


def within(axes: Mapping[str, Axis], values: Point) -> Point:
    """The point of the space that is nearest to `values`."""
    return {name: axis.nearest(values[name]) for name, axis in axes.items()}
