"""HRL4Ba (Du et al., ICASSP 2022): two agents take the noise out of a history, anew for each candidate.

The high level reads the baskets with a GRU, and flags those that hold noise. The low level reads the items
with another, and masks some of those in flagged baskets. The reward R comes at the end, so it is the return
of every decision. Each level has an actor and a critic, and minimises

    (Q(s, a) − R)² − log π(a | s) (R − Σ_b π(b | s) Q(s, b)) + caution · KL(π ‖ mostly keep)

No state depends on an earlier action, so all decisions of an episode are drawn in one pass.
"""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, Self

import torch
from pydantic import Field, PositiveInt, model_validator
from torch import Tensor, nn
from torch.distributions import Bernoulli, kl_divergence

from rlrecsys.agents.agent import Agent, AgentConfig, Layout, Transitions
from rlrecsys.agents.nn.layers import zeroed
from rlrecsys.core.observation import NO_ITEM, Observation, Slates
from rlrecsys.core.policy import uniform_like
from rlrecsys.core.settings import Settings
from rlrecsys.models.basket.embedded import EmbeddedConfig
from rlrecsys.models.basket.habits import HabitsConfig
from rlrecsys.models.basket.reading import LINKS, TRAITS, BasketEncoding

KEEP = -0.5
"""The logit of flagging or masking, before any learning."""
MEMORY = 16
"""The size of each GRU, which is most of the cost of training."""


class HRL4BaConfig(AgentConfig):
    of_the_world: ClassVar[tuple[str, ...]] = ("base", "recommender", "inspected")

    levels: Literal["both", "high", "low", "none"] = Field("both", description="or else H4Ba, L4Ba and R4Ba")
    recalled: PositiveInt = Field(30, description="M: the candidates for which the history is cleaned")
    caution: float = Field(0.02, ge=0, description="how strongly the actors are drawn towards keeping")
    base: Literal["r4ba", "r4ba-paper"] = Field("r4ba", description="the recommender")
    recommender: dict[str, Any] = Field({}, description="its settings")
    inspected: int = Field(64, ge=1, le=512, description="the latest purchases, which alone may be masked")

    gamma: float = Field(1, ge=1, le=1)
    lr: float = Field(1e-2, ge=0)
    steps: PositiveInt = Field(40_000, description="histories to clean, each for several targets")
    fragment: PositiveInt = 1
    batch_size: PositiveInt = 128
    validations: PositiveInt = 4

    @property
    def base_settings(self) -> Settings:
        return (HabitsConfig if self.base == "r4ba" else EmbeddedConfig).parse(
            self.recommender, "recommender"
        )

    @model_validator(mode="after")
    def _check_recommender(self) -> Self:
        self.base_settings  # noqa: B018
        return self


class Level(nn.Module):
    """One agent: its GRU, its state ReLU(W [context; target]), its actor and its critic."""

    def __init__(self, inputs: int, item_size: int, width: int) -> None:
        super().__init__()
        self.reader = nn.GRU(inputs, MEMORY, batch_first=True)
        self.context, self.target = nn.Linear(MEMORY + inputs, width), nn.Linear(item_size, width, bias=False)
        self.links = nn.Linear(LINKS, width, bias=False)
        self.actor = zeroed(nn.Linear(width, 1))
        # The critic, which is not served, is also told whether the target was bought.
        self.critic = zeroed(nn.Linear(width, 4))

    def forward(self, inputs: Tensor, targets: Tensor, links: Tensor) -> tuple[Tensor, Tensor]:
        """The context of each of n entries [B, n, H], and its state for each target [B, M, n, H]."""
        context = self.context(torch.cat([self.reader(inputs)[0], inputs], 2))
        states = self.links(links).add_(context[:, None]).add_(self.target(targets)[:, :, None])
        return context, states.relu_()

    def logits(self, states: Tensor) -> Tensor:
        return self.actor(states)[..., 0] + KEEP

    def loss(self, states: Tensor, actions: Tensor, bought: Tensor, reward: Tensor, caution: float) -> Tensor:
        """For each decision [B, M, n], from its state and its episode's outcome [B, M, 1]."""
        policy = Bernoulli(logits=self.logits(states), validate_args=False)
        values = self.critic(states)
        keep, drop = values[..., :2].where(bought[..., None], values[..., 2:]).unbind(3)
        advantage = (reward - keep.lerp(drop, policy.probs)).detach()
        critic = (drop.where(actions, keep) - reward).square()
        doubt = kl_divergence(policy, Bernoulli(logits=torch.tensor(KEEP, device=states.device)))
        return 0.1 * critic - policy.log_prob(actions.float()) * advantage + caution * doubt


@dataclass
class States:
    baskets: Tensor  # [B, M, T, H]
    items: Tensor  # [B, M, L, H]
    members: Tensor  # [B, T, L]: 1 where a purchase is in a basket


class HRL4Ba(Agent[HRL4BaConfig]):
    name = "hrl4ba"
    task = "basket"
    config_class = HRL4BaConfig

    def __init__(self, config: HRL4BaConfig, layout: Layout, item_features: Tensor) -> None:
        super().__init__(config, layout, item_features)
        size, width = layout.item_feature_size, config.width
        self.high = Level(size + TRAITS, size, width)
        self.low = Level(size + TRAITS, size, width)
        self.handed_down = nn.Linear(width, size + TRAITS)

    def states(self, items: Tensor, ages: Tensor, targets: Tensor) -> States:
        """For purchases [B, L], each so many baskets ago, and candidates [B, M]."""
        seen = BasketEncoding.of(self.item_features, items, ages, targets)
        context, baskets = self.high(seen.baskets, seen.targets, seen.basket_links)
        inputs = seen.purchases
        if self.config.levels == "both":
            inputs = inputs + seen.members.mT @ self.handed_down(context)
        return States(baskets, self.low(inputs, seen.targets, seen.purchase_links)[1], seen.members)

    def decide(self, states: States, generator: torch.Generator | None = None) -> tuple[Tensor, Tensor]:
        """Which purchases lie in flagged baskets, and which are masked [B, M, L]. A `generator` samples."""

        def drawn(level: Level, states: Tensor, unless: str) -> Tensor:
            chances = level.logits(states).sigmoid()
            if self.config.levels in (unless, "none"):
                return torch.full_like(chances, self.config.levels == unless, dtype=torch.bool)
            return chances > (0.5 if generator is None else uniform_like(chances, generator))

        flagged = drawn(self.high, states.baskets, unless="low").float() @ states.members > 0
        return flagged, flagged & drawn(self.low, states.items, unless="high")

    def act(self, observation: Observation, k: int, generator: torch.Generator | None = None) -> Slates:
        return self._slates(observation, None)

    def explore(self, observation: Observation, progress: float, generator: torch.Generator) -> Slates:
        return self._slates(observation, generator)

    def prepare(self, fragment: Transitions) -> Transitions:
        return replace(fragment, next_observation=fragment.next_observation.emptied())

    def loss(self, batch: Transitions, target: None) -> Tensor:
        states, levels, response = self._states(batch.observation), self.config.levels, batch.response
        shape, members = states.items.shape[:3], states.members
        flagged, masked = batch.slates.scores.view(shape), batch.slates.choices.view(shape) != NO_ITEM
        outcome = response.clicks[..., None], response.rewards[..., None], self.config.caution
        high = self.high.loss(states.baskets, flagged @ members.mT > 0, *outcome) * members.any(2)[:, None]
        low = self.low.loss(states.items, masked, *outcome) * flagged
        return (high.sum(2) * (levels in ("both", "high")) + low.sum(2) * (levels in ("both", "low"))).mean(1)

    def _states(self, observation: Observation) -> States:
        items, ages, count = observation.candidate_items, observation.candidate_groups, self.config.inspected
        assert ages is not None
        return self.states(items[:, :count], ages[:, :count], items[:, count:])

    def _slates(self, observation: Observation, generator: torch.Generator | None) -> Slates:
        """As `DenoisingWorld` takes them. A slot scores 1 if its purchase lies in a flagged basket."""
        flagged, masked = self.decide(self._states(observation), generator)
        choices = torch.arange(masked.shape[2], device=masked.device).where(masked, NO_ITEM)
        return Slates(choices, flagged.float(), masked.float()).map(lambda slots: slots.flatten(1))
