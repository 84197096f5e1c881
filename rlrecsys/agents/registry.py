"""The methods that `--algo` names."""

from rlrecsys.agents.agent import Agent
from rlrecsys.agents.cascade import CascadeDQN
from rlrecsys.core.errors import InputError
from rlrecsys.core.settings import unknown

AGENTS: dict[str, type[Agent]] = {agent.name: agent for agent in [CascadeDQN]}
"""Trained by RLlib."""

BASELINES = ("random", "popular", "click-greedy")
"""Fitted to a log."""

DEFAULT_AGENT = "cascade-dqn"


def agent_class(name: str) -> type[Agent]:
    if name not in AGENTS:
        raise InputError(unknown("algo", name, [*AGENTS, *BASELINES]))
    return AGENTS[name]
