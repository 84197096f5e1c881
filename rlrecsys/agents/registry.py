"""The methods that `--algo` names."""

from rlrecsys.agents.agent import Agent
from rlrecsys.agents.cascade import CascadeDQN
from rlrecsys.agents.ppo import SlatePPO
from rlrecsys.agents.reinforce import Reinforce
from rlrecsys.agents.slate_mdp import SlateMDP
from rlrecsys.agents.slateq import SlateQ
from rlrecsys.agents.wolpertinger import Wolpertinger
from rlrecsys.core.errors import InputError
from rlrecsys.core.settings import unknown

_AGENTS: list[type[Agent]] = [CascadeDQN, SlateQ, Reinforce, Wolpertinger, SlateMDP, SlatePPO]
AGENTS = {agent.name: agent for agent in _AGENTS}
"""Trained by RLlib."""

BASELINES = ("random", "popular", "click-greedy")
"""Fitted to a log."""

DEFAULT_AGENT = "ppo"


def agent_class(name: str) -> type[Agent]:
    if name not in AGENTS:
        raise InputError(unknown("algo", name, [*AGENTS, *BASELINES]))
    return AGENTS[name]
