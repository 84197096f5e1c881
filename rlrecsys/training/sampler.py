"""Simulating users for an agent to learn from, on any device and without Ray."""

import torch
from torch import Tensor

from rlrecsys.agents.agent import Agent, Transitions
from rlrecsys.core.batch import Batch
from rlrecsys.envs.world import World


class Sampler:
    """A fixed number of users. One who leaves, or reaches the time limit, is replaced at once."""

    def __init__(self, world: World, users: int, generator: torch.Generator) -> None:
        self.world, self.generator = world, generator
        self.state: Batch = world.start(users, generator)
        self.observation = world.observe(self.state)
        self.ages = torch.zeros(users, dtype=torch.long, device=world.device)

    def step(self, agent: Agent, progress: float) -> Transitions:
        world = self.world
        slates = agent.explore(self.observation, progress, self.generator)
        self.state, response = world.step(self.state, slates.choices, self.generator)
        response.reward = response.reward / world.reward_scale
        response.rewards = response.rewards / world.reward_scale
        done = response.left | (self.ages + 1 >= world.horizon)
        step = Transitions(self.observation, slates, response, world.observe(self.state), done)

        self.observation, self.ages = step.next_observation, (self.ages + 1) * ~done
        if len(rows := done.nonzero()[:, 0]):
            newcomers = world.start(len(rows), self.generator)
            self.state = self.state.with_rows(rows, newcomers)
            self.observation = self.observation.with_rows(rows, world.observe(newcomers))
        return step

    @torch.no_grad()
    def fragment(self, agent: Agent, progress: float) -> dict[str, Tensor]:
        """Some steps of each user, as the columns of `Transitions` [T × B]."""
        steps = Transitions.stack([self.step(agent, progress) for _ in range(agent.config.fragment)])
        return {name: column.flatten(0, 1) for name, column in agent.prepare(steps).columns().items()}
