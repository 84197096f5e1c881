"""DeepChain, after Zhao et al. (CIKM 2020, arXiv 1902.03987). The equations are ours.

An actor μ for each page, a memory that they share, and one critic of the whole visit. In state s, a behaviour
b is a skip or a click on one item of the slate A. The behaviour model gives each item's odds v against a
skip, b's expected reward r(b), and the chance of each next page p′. The critic W values what is left.

    P(i | s, A) = v(i) / (1 + Σ_A v)
    q(b)        = r(b) + γ Σ_p′ P(p′ | b, A) W(s, b, p′)
    Q(s, A)     = Σ_b P(b | s, A) q(b)

    critic      W(s, b, p′)  →  Q(s′, μ_p′(s′))            for the b and p′ that happened
    actor       μ_p(s, i)    →  v(i) (q(i) − Q(s, μ_p(s)))  less the price of i's exit hazard

An actor shows its highest scores. With at most one click a slate and no exit hazards, that slate is at least
as good under Q as the last, and a fixed point is the best one. The paper's actor climbs the critic by DDPG,
and shows one item.
"""

from dataclasses import dataclass, replace
from typing import Literal

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import pad

from rlrecsys.agents.agent import Agent, AgentConfig, Layout, Transitions
from rlrecsys.agents.chain.networks import (
    Actor,
    Behaviour,
    Critic,
    Dynamics,
    after,
    page_sizes,
    pages_of,
    taken,
)
from rlrecsys.agents.nn.layers import at
from rlrecsys.agents.nn.slots import filled_at_random
from rlrecsys.core.observation import NO_ITEM, Observation, Slates
from rlrecsys.core.policy import top_slates, uniform_like


class DeepChainConfig(AgentConfig):
    team: Literal["shared", "independent", "single"] = Field(
        "shared",
        description="one critic; a critic and rewards of its own for each page; or one actor for all",
    )
    targets: Literal["model-based", "model-free"] = "model-based"
    exploration: float = Field(
        0.15, ge=0, le=1, description="the share of slots that go to a random candidate"
    )
    gamma: float = Field(0.98, ge=0, le=1)
    lr: float = Field(3e-3, ge=0)
    steps: PositiveInt = 160_000
    users: PositiveInt = 512
    fragment: PositiveInt = 4
    batch_size: PositiveInt = 256
    validations: PositiveInt = 2


@dataclass
class Appraisal:
    value: Tensor  # [B] Q(s, A)
    marginal_values: Tensor  # [B, C] what each candidate adds to that at the margin


class DeepChain(Agent[DeepChainConfig]):
    name = "deepchain"
    task = "chain"
    config_class = DeepChainConfig
    sizes: Tensor

    def __init__(self, config: DeepChainConfig, layout: Layout, item_features: Tensor) -> None:
        super().__init__(config, layout, item_features)
        self.register_buffer("sizes", torch.tensor(page_sizes(layout)), persistent=False)
        actors = 1 if config.team == "single" else len(self.sizes)
        critics = actors if config.team == "independent" else 1
        self.behaviour = Behaviour(layout, config.width)
        self.actors = nn.ModuleList(Actor(layout, config.width) for _ in range(actors))
        self.critics = nn.ModuleList(Critic(layout, config.width, heads=actors) for _ in range(critics))

    def act(self, observation: Observation, k: int, generator: torch.Generator | None = None) -> Slates:
        return top_slates(self.scores(observation, self.predict(observation)), observation.mask, k)

    def explore(self, observation: Observation, progress: float, generator: torch.Generator) -> Slates:
        """The best slate, in which some slots go to random candidates: all at first."""
        share = max(self.config.exploration, 1 - 8 * progress)
        best = self._best(self.scores(observation, self.predict(observation)), observation)
        kept = uniform_like(best, generator) >= share
        return filled_at_random(best.where(kept, NO_ITEM), observation.mask, generator)

    def predict(self, observation: Observation) -> Dynamics:
        return self._trusted(self.behaviour(observation, self.item_features))

    def scores(self, observation: Observation, dynamics: Dynamics) -> Tensor:
        """From the actor of each user's page [B, C]."""
        owners, scores = pages_of(observation) % len(self.actors), torch.zeros_like(dynamics.odds)
        for owner in owners.unique().tolist():
            rows = (owners == owner).nonzero()[:, 0]
            own = self.actors[owner](observation[rows], dynamics[rows], self.item_features)
            scores = scores.index_copy(0, rows, own)
        return scores

    def appraise(
        self, dynamics: Dynamics, values: Tensor, pages: Tensor, choices: Tensor, paid: Tensor
    ) -> Appraisal:
        """Q(s, A) = Σ_b P(b) [r_b + γ Σ_p′ P(p′ | b) W(b, p′)], from a critic's `values`.

        Rewards count where `paid` [B].
        """
        behaviour, moves = self.behaviour, dynamics.move_chances(choices)
        later = (moves[..., :-1] * values).sum(2) * (self.config.gamma if self._model_based else 1)
        weights, rewards = behaviour.weights(dynamics, pages, choices), dynamics.rewards * paid[:, None]
        total = weights.sum(1, keepdim=True)
        behaviours = pad(weights, (1, 0), value=1) / (1 + total)
        now = (behaviour.click_chances(weights, total) * at(rewards, choices)).sum(1, keepdim=True)
        rest = (behaviours * after(later, choices)).sum(1, keepdim=True)
        at_risk = (behaviours * after(later * moves[..., -1], choices)).sum(1, keepdim=True)

        reach = behaviour.click_chances(dynamics.odds, total) * (1 + total)
        marginal_values = dynamics.odds * (later[:, 1:] - rest) + reach * (
            rewards - behaviour.exclusion * now
        )
        return Appraisal((now + rest)[:, 0], marginal_values - (1 + total) * at_risk * dynamics.exit_hazards)

    def prepare(self, fragment: Transitions) -> Transitions:
        """Targets: the move that was made, and each critic's value of the next page's actor."""
        next_observation = fragment.next_observation.map(lambda tensor: tensor.flatten(0, 1))
        dynamics, pages = self.predict(next_observation), pages_of(next_observation)
        choices = self._best(self.scores(next_observation, dynamics), next_observation)
        values = [
            self.appraise(
                dynamics,
                critic(next_observation, self.item_features),
                pages,
                choices,
                self._pays(number, pages),
            ).value
            for number, critic in enumerate(self.critics)
        ]
        targets = torch.stack([pages.float(), *values], 1).unflatten(0, fragment.done.shape)
        return replace(fragment, next_observation=fragment.next_observation.emptied(), targets=targets)

    def loss(self, batch: Transitions, target: None) -> Tensor:
        assert batch.targets is not None
        seen, response, pages = batch.observation, batch.response, pages_of(batch.observation)
        shown = batch.slates.choices.where(response.items != NO_ITEM, NO_ITEM)
        next_pages, dynamics = batch.targets[:, 0].long(), self.behaviour(seen, self.item_features)
        loss = self.behaviour.loss(
            dynamics, batch, shown, next_pages.masked_fill(response.left, len(self.sizes))
        )

        dynamics = self._trusted(dynamics.map(Tensor.detach))
        scores = self.scores(seen, dynamics)
        best, marginal_values = self._best(scores.detach(), seen), torch.zeros_like(scores)
        for number, critic in enumerate(self.critics):
            values, paid = critic(seen, self.item_features), self._pays(number, pages)
            loss = loss + self._critic_loss(after(values, shown), batch, batch.targets[:, 1 + number], paid)
            with torch.no_grad():
                marginal_values += (
                    paid[:, None] * self.appraise(dynamics, values, pages, best, paid).marginal_values
                )
        return loss + _actor_loss(scores, marginal_values, dynamics.odds, seen.mask)

    def _critic_loss(self, values: Tensor, batch: Transitions, next_values: Tensor, paid: Tensor) -> Tensor:
        """Of W after a skip and each slot [n, 1 + K, P], against the value of the next observation."""
        assert batch.targets is not None
        response = batch.response
        if self._model_based:
            predicted = values[torch.arange(len(values)), :, batch.targets[:, 0].long()]
            wanted = next_values + paid * (response.rewards * ~response.clicks).sum(1)
        else:
            predicted = values.mean(2)
            wanted = paid * response.rewards.sum(1) + self.config.gamma * ~response.left * next_values
        return (taken(response.clicks) * (predicted - wanted[:, None]).square()).sum(1) / 4

    def _best(self, scores: Tensor, observation: Observation) -> Tensor:
        """The slate that each user's page would show."""
        choices = top_slates(scores, observation.mask, self.layout.slate_size).choices
        slots = torch.arange(choices.shape[1], device=choices.device)
        return choices.where(slots < self.sizes[pages_of(observation), None], NO_ITEM)

    def _pays(self, critic: int, pages: Tensor) -> Tensor:
        """Where a critic counts rewards, and advises the actor: on its own page, or the shared one on all."""
        return (pages % len(self.critics) == critic).float()

    def _trusted(self, dynamics: Dynamics) -> Dynamics:
        """Model-free targets use the odds alone, to add a slate up. The rest is left to the critic."""
        if self._model_based:
            return dynamics
        moves = pad(torch.zeros_like(dynamics.moves[..., :-1]), (0, 1), value=-30)
        return Dynamics(dynamics.odds, 0 * dynamics.rewards, moves, 0 * dynamics.exit_hazards)

    @property
    def _model_based(self) -> bool:
        return self.config.targets == "model-based"


def _actor_loss(scores: Tensor, marginal_values: Tensor, odds: Tensor, mask: Tensor) -> Tensor:
    """The highest marginal values make a better slate, so the actor's scores regress on them."""
    weights = mask / (odds + 0.2).square()
    return (weights * (scores - marginal_values).square()).sum(1) / mask.sum(1).clamp(min=1)
