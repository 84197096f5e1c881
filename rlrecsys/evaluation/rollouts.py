"""Playing a policy against a world."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import torch
from torch import Tensor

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
    """Each user's reward, clicks and slates over one visit."""
    totals = torch.zeros((users, 3), device=world.device)
    for turn in play(world, policy, users, seed):
        reward = turn.response.reward
        totals[turn.users] += torch.stack([reward, turn.response.clicks.sum(1), torch.ones_like(reward)], 1)
    return dict(zip((REWARD, "clicks per visit", "slates per visit"), totals.cpu().T, strict=True))


def mean_reward(world: World, policy: Policy, *, users: int, seed: int) -> float:
    return float(visit_totals(world, policy, users, seed)[REWARD].mean())


def compare_visits(
    world: World, policies: Mapping[str, Policy], baseline: str, users: int, seed: int, where: str
) -> Comparison:
    scores = {name: visit_totals(world, policy, users, seed) for name, policy in policies.items()}
    return compare_totals(scores, baseline, where)


def compare_totals(scores: Mapping[str, Mapping[str, Tensor]], baseline: str, where: str) -> Comparison:
    method = f"The same {len(scores[baseline][REWARD]):,} users for each policy, {where}."
    return Comparison.of("The whole visit", "simulated", method, scores, baseline)
