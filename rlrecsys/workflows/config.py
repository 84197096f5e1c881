"""Everything that decides a run."""

from typing import Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from rlrecsys.agents.agent import AgentConfig
from rlrecsys.agents.registry import BASELINES, DEFAULT_AGENT, agent_class
from rlrecsys.core.settings import Settings
from rlrecsys.data.options import DataOptions
from rlrecsys.envs.registry import world_class
from rlrecsys.models.config import UserModelConfig
from rlrecsys.training.task import Resources


class SimulatorConfig(Settings):
    candidates: PositiveInt = Field(40, description="the length of the short list that an agent ranks")
    items: PositiveInt = Field(10_000, description="the simulator holds this many of the commonest items")
    reward: Literal["objective", "recovered"] = "objective"
    cautious: bool = Field(False, description="fit a second model, and train on the lower of their forecasts")
    judge_share: float = Field(0.25, gt=0, lt=1, description="of users, kept for the judge's user model")
    judge_slates: PositiveInt = Field(20_000, description="about how many slates one validation plays")


class TrainConfig(Settings):
    log: str | None = None
    env: dict[str, Any] | None = None
    task: Literal["slate"] = "slate"
    algo: str | None = Field(None, description="by default, RL if it proves better than click-greedy")
    k: int | None = Field(None, ge=1, le=100)
    seed: NonNegativeInt = 0
    data: DataOptions = DataOptions()
    user_model: UserModelConfig = UserModelConfig()
    simulator: SimulatorConfig = SimulatorConfig()
    agent: dict[str, Any] = Field(default_factory=dict)
    resources: Resources = Resources()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.log is None) == (self.env is None):
            raise ValueError("give either a log or --env.")
        if self.env is not None and self.agent_name is None:
            raise ValueError(f"'{self.algo}' is fitted to a log. Write one with `rlrecsys simulate`.")
        if self.env is not None and self.k is not None:
            raise ValueError("a world has its own slate size: set it in the world's YAML file, not with -k.")
        if self.agent_name is not None:
            self.agent_settings()
        elif self.agent:
            raise ValueError(f"'{self.algo}' has no agent, so agent settings would do nothing.")
        return self

    @property
    def agent_name(self) -> str | None:
        """The method that RLlib trains, if any."""
        return None if self.algo in BASELINES else self.algo or DEFAULT_AGENT

    def agent_settings(self) -> AgentConfig:
        assert self.agent_name is not None
        defaults = {} if self.env is None else world_class(self.env).agent_settings
        return agent_class(self.agent_name).config_class.parse(defaults | self.agent, "agent")

    def resolved(self) -> dict[str, Any]:
        """With every default written out."""
        agent = self.agent_settings().model_dump(mode="json") if self.agent_name else {}
        return self.model_dump(mode="json") | {"agent": agent}
