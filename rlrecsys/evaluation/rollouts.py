"""Playing a policy against a world."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from rlrecsys.agents.agent import Agent
from rlrecsys.core.observation import Slates
from rlrecsys.core.policy import Policy
from rlrecsys.core.seeding import generator_for
from rlrecsys.envs.world import Response, World
from rlrecsys.evaluation.results import Comparison

REWARD = "reward per visit"


@dataclass
class RolloutStep:
    """One slate for each user who is still there."""

    users: Tensor  # [B] long
    pages: Tensor | None  # [B] long
    slates: Slates
    response: Response
    clock: Tensor | None  # [B] see `World.clock`


@torch.no_grad()
def play(world: World, policy: Policy, users: int, seed: int) -> Iterator[RolloutStep]:
    """An episode for each user, who depends on `seed` alone. A policy with a `memory` gets histories."""
    world_draws, policy_draws = (
        generator_for(seed, side, device=world.device) for side in ("world", "policy")
    )
    memory, act = getattr(policy, "memory", 0), getattr(policy, "recommend", None) or policy.act
    state = world.start(users, world_draws)
    history = world.initial_history(state) if memory else None
    present = torch.arange(users, device=world.device)
    for _ in range(world.horizon):
        seen, clock = replace(world.observe(state), history=history), world.clock(state)
        slates = act(seen, world.slate_size, policy_draws)
        state, response = world.step(state, slates.choices, world_draws)
        yield RolloutStep(present, seen.pages, slates, response, clock)
        if history is not None:
            logged = None if history.context is None else seen.context[:, : history.context.shape[2]]
            history = history.followed_by(response.as_history(logged)).last(memory)
        if response.left.all():
            return
        if response.left.any():
            staying = (~response.left).nonzero()[:, 0]
            state, present = state[staying], present[staying]
            history = None if history is None else history[staying]


def visit_totals(world: World, policy: Policy, users: int, seed: int) -> dict[str, Tensor]:
    """Each user's reward, clicks and slates over one episode, and their visits if there can be several."""
    totals = torch.zeros((users, 4), device=world.device)
    for turn in play(world, policy, users, seed):
        response, ends = turn.response, turn.response.as_history().ends[:, 0]
        totals[turn.users] += torch.stack([response.reward, response.clicks.sum(1), ends | True, ends], 1)
    names = [f"{each} per {'user' if world.days else 'visit'}" for each in ("reward", "clicks", "slates")]
    return dict(zip([*names, "visits per user"][: 4 if world.days else 3], totals.cpu().T, strict=False))


def mean_reward(world: World, policy: Policy, *, users: int, seed: int) -> float:
    """An agent plays on the device that it is on."""
    world = world.on(policy.item_features.device) if isinstance(policy, Agent) else world
    return float(next(iter(visit_totals(world, policy, users, seed).values())).mean())


def compare_visits(
    world: World, policies: Mapping[str, Policy], baseline: str, users: int, seed: int, where: str
) -> Comparison:
    scores = {name: visit_totals(world, policy, users, seed) for name, policy in policies.items()}
    return compare_totals(scores, baseline, where, world.days)


def compare_totals(
    scores: Mapping[str, Mapping[str, Tensor]], baseline: str, where: str, days: float = 0
) -> Comparison:
    method = f"The same {len(next(iter(scores[baseline].values()))):,} users for each policy, {where}."
    title = f"A user's first {days:g} days" if days else "The whole visit"
    return Comparison.of(title, "simulated", method, scores, baseline)
