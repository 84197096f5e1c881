"""Everything that decides a run."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, PrivateAttr, model_validator

from rlrecsys.agents.agent import Agent
from rlrecsys.core.discovery import imported
from rlrecsys.core.settings import Settings, unknown
from rlrecsys.data.options import DataOptions
from rlrecsys.envs.learned.list_reward import ListReward
from rlrecsys.envs.learned.nearest_history import NearestConfig
from rlrecsys.envs.registry import world_class
from rlrecsys.models.user.config import UserModelConfig
from rlrecsys.recommenders.next_item.config import RankerConfig
from rlrecsys.recommenders.registry import BASELINES, Method, method_class, methods
from rlrecsys.tasks.task import task_class
from rlrecsys.training.job import Resources

REWARDS = ("objective", "recovered", "list")
Cutoff = Annotated[int, Field(ge=1, le=1000)]


class SimulatorConfig(Settings):
    candidates: PositiveInt = Field(40, description="the length of the short list that an agent ranks")
    items: PositiveInt = Field(10_000, description="the simulator holds this many of the commonest items")
    users: Literal["model", "nearest-history"] = Field("model", description="who answers in training")
    nearest: NearestConfig = NearestConfig()
    reward: str = Field("objective", description="or recovered, list, or your own as module:function")
    list_reward: ListReward = ListReward()
    cautious: bool = Field(False, description="fit a second model, and train on the lower of their forecasts")
    judge_share: float = Field(0.25, gt=0, lt=1, description="of users, kept for the held-out simulator")
    judge_slates: PositiveInt = Field(20_000, description="about how many slates one validation plays")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if ":" in self.reward:
            imported(self.reward)
        elif self.reward not in REWARDS:
            raise ValueError(unknown("reward", self.reward, [*REWARDS, "module:function"]))
        if self.list_reward != ListReward() and self.reward != "list":
            raise ValueError("list_reward would do nothing without simulator.reward=list.")
        if self.nearest != NearestConfig() and self.users == "model":
            raise ValueError("nearest would do nothing without simulator.users=nearest-history.")
        if self.cautious and self.reward not in ("objective", "recovered"):
            raise ValueError(
                f"cautious compares the models' own rewards, so it cannot go with {self.reward}."
            )
        if self.users != "model" and self.reward == "recovered":
            raise ValueError("only the user model can recover a reward.")
        return self


class TrainConfig(Settings):
    log: str | None = None
    env: dict[str, Any] | None = None
    task: str | None = None
    algo: str | None = Field(None, description="by default, RL if it proves better than click-greedy")
    k: int | None = Field(None, ge=1, le=100)
    cutoffs: tuple[Cutoff, ...] = Field(
        (10,), min_length=1, description="of ranking metrics; the first decides"
    )
    horizon_days: float | None = Field(None, ge=0, le=3650, description="by default, what the log supports")
    seed: NonNegativeInt = 0
    data: DataOptions = DataOptions()
    user_model: UserModelConfig = UserModelConfig()
    ranker: RankerConfig = RankerConfig()
    simulator: SimulatorConfig = SimulatorConfig()
    agent: dict[str, Any] = Field(default_factory=dict)
    resources: Resources = Resources()
    _source: Any = PrivateAttr(None)  # what `log` only names: a frame, or a URL with its password

    @property
    def source(self) -> Any:
        return self.log if self._source is None else self._source

    def reading(self, source: Any) -> Self:
        config = self.model_copy()
        config._source = source
        return config

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.log is None) == (self.env is None):
            raise ValueError("give either a log or --env.")
        if self.env is not None and self.agent_name is None:
            raise ValueError(f"'{self.algo}' is fitted to a log. Write one with `rlrecsys simulate`.")
        if self.env is not None and self.k is not None:
            raise ValueError("a world has its own slate size: set it in the world's YAML file, not with -k.")
        if self.horizon_days and (self.env is not None or self.settled_task == "basket"):
            raise ValueError(
                "--horizon-days is for slates and chains from a log. A world sets its own `days`."
            )
        if self.method is None:
            if self.agent:
                raise ValueError(f"'{self.algo}' has no agent, so agent settings would do nothing.")
            return self
        if self.method.task != self.settled_task:
            suitable = ", ".join(methods(self.settled_task))
            raise ValueError(f"'{self.algo}' is not for --task {self.settled_task}; choose from {suitable}.")
        self.method_settings()
        return self

    @property
    def settled_task(self) -> str:
        """As asked, or else that of the world or of the method."""
        if self.task is not None:
            return self.task
        if self.env is not None:
            return world_class(self.env).task
        if self.data.baskets:
            return "basket"
        return "slate" if self.algo is None or self.algo in BASELINES else method_class(self.algo).task

    @property
    def method(self) -> Method | None:
        task = task_class(self.settled_task)
        default = task.default_method if self.env is None else task.default_in_a_world or task.default_method
        return None if self.algo in BASELINES else method_class(self.algo or default)

    @property
    def agent_name(self) -> str | None:
        """The method that RLlib trains, if any."""
        return self.method.name if self.method and issubclass(self.method, Agent) else None

    def method_settings(self) -> Any:
        assert self.method is not None
        defaults = {} if self.env is None else world_class(self.env).agent_settings
        return self.method.config_class.parse(defaults | self.agent, "agent")

    def resolved(self) -> dict[str, Any]:
        """With every default written out."""
        agent = self.method_settings().model_dump(mode="json") if self.method else {}
        return self.model_dump(mode="json") | {"task": self.settled_task, "agent": agent}
