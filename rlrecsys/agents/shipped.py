"""Policies as they are shipped: a JSON spec that says how to build one, and its weights."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, Self, TypeVar

import torch
from pydantic import Field
from torch import Tensor, nn

from rlrecsys.agents.agent import Layout
from rlrecsys.agents.newcomers import Newcomers
from rlrecsys.core.discovery import Named
from rlrecsys.core.errors import InputError
from rlrecsys.core.observation import Observation
from rlrecsys.core.policy import RandomPolicy, at_choices, without
from rlrecsys.core.progress import Progress
from rlrecsys.core.settings import Settings
from rlrecsys.data.splits import Part
from rlrecsys.models.user.config import LogShape, UserModelConfig

if TYPE_CHECKING:  # policies load without Polars
    from rlrecsys.data.dataset import Dataset

POLICIES: dict[str, type["ShippedPolicy"]] = {}


class PolicySpec(Settings):
    algo: str
    items: int
    kind: str | None = Field(None, description="the name of the policy's class, where it is not `algo`")
    user_model: UserModelConfig | None = None
    log_shape: LogShape | None = None
    agent: dict[str, Any] | None = Field(None, description="the method's settings")
    layout: Layout | None = None
    pages: dict[str, int] = Field({}, description="each page with an agent of its own, and its slate size")
    facts: dict[str, Any] = Field({}, description="whatever else the policy must know before its weights")


class Contest(NamedTuple):
    """A policy beside rivals of its own, in a simulation of its own. It becomes a table of the report."""

    title: str
    method: str
    scores: Mapping[str, Mapping[str, Tensor]]  # for each rival and metric, one value an episode
    baseline: str
    users: Tensor  # whose each episode is


class ShippedPolicy(nn.Module, Named, RandomPolicy):
    """Built empty from its spec, and filled by `load_state_dict`. With nothing to go on, it is random."""

    _registry = POLICIES
    name = "random"

    def __init__(self, spec: PolicySpec) -> None:
        super().__init__()
        self.spec = spec.model_copy(update={"kind": self.name})

    @property
    def memory(self) -> int:
        """How many past steps the policy reads."""
        return self.spec.user_model.memory if self.spec.user_model else 1

    def refit(self, dataset: "Dataset", everything: Part, seed: int, progress: Progress) -> Self:
        """The policy to ship once it has been scored, from all rows of the log that it was trained on."""
        return self

    def updated(self, dataset: "Dataset", upto: Part, seed: int) -> Self:
        """The policy after `retrain`, whose log is gone.

        The training part of `dataset` is each user's last `memory` steps, and the rest is new.
        """
        raise InputError(
            f"{self.spec.algo} cannot go on from new rows alone. Train it again on the whole log."
        )

    def contests(self, dataset: "Dataset") -> dict[str, Contest]:
        """On the test part, at whatever it does besides ranking."""
        return {}

    def placing(self, newcomers: Newcomers) -> Self:
        """The policy after its catalogue has grown, if a regression of its vectors is not all it takes."""
        return self

    def at_home(self, observation: Observation) -> Tensor:
        """Which items [B, N] the log has shown where each visitor is. The others rank last."""
        return torch.ones((), dtype=torch.bool).expand_as(observation.mask)

    def set_aside(self, observation: Observation, items: Tensor) -> Tensor | None:
        """Which entries of the history [B, K, T, S] it took for noise in scoring each of `items` [B, K]."""
        return None

    def standings(self, observation: Observation, items: Tensor) -> Tensor:
        """How much it favours each of `items` [B, K], on a scale that two histories share."""
        alone = replace(observation, mask=~without(torch.ones_like(observation.mask), items))
        slates = self.act(alone, min(items.shape[1], alone.mask.shape[1]), torch.Generator())
        return at_choices(slates.scores, slates.choices, items, 0)

    def now_and_later(self, observation: Observation, items: Tensor) -> Tensor | None:
        """The reward that it expects of each of `items` at once and afterwards [B, K, 2], or NaN."""
        return None

    def paths(self, observation: Observation, items: Tensor) -> tuple[Tensor, Sequence[str]] | None:
        """The nodes and relations [B, K, L] that lead to each of `items`, or NO_ITEM, and their names."""
        return None


Config = TypeVar("Config", bound=Settings)


class FittedPolicy(ShippedPolicy, ABC, Generic[Config]):
    """A method that is fitted to a log without RLlib. Its buffers take whatever size was saved."""

    task: ClassVar[str] = "slate"
    config_class: ClassVar[type[Settings]]
    config: Config

    def __init__(self, spec: PolicySpec) -> None:
        super().__init__(spec)
        self.config = self.config_class.parse(spec.agent or {}, "agent")  # type: ignore[assignment]
        self.register_load_state_dict_pre_hook(_resize_buffers)

    @classmethod
    def blank(cls, items: int, config: Config, **facts: Any) -> Self:
        return cls(PolicySpec(algo=cls.name, items=items, agent=config.model_dump(mode="json"), facts=facts))

    @classmethod
    @abstractmethod
    def fit(cls, dataset: "Dataset", upto: Part, config: Config, seed: int, progress: Progress) -> Self:
        """Learn from the steps with `dataset.parts <= upto`. Only validation steps may tune."""

    def refit(self, dataset: "Dataset", everything: Part, seed: int, progress: Progress) -> Self:
        """From scratch. Override this to keep what validation chose."""
        return self.fit(dataset, everything, self.config, seed, progress)


def _resize_buffers(policy: nn.Module, weights: Mapping[str, Tensor], prefix: str, *ignored: Any) -> None:
    for name, buffer in policy.named_buffers(prefix.rstrip(".")):
        if name in weights:
            buffer.resize_(weights[name].shape)
