"""A chain as a MultiAgentEnv, for stock RLlib."""

from typing import Any

from ray.rllib.env.multi_agent_env import MultiAgentEnv

from rlrecsys.envs.gym_view import GymView


class ChainView(MultiAgentEnv):
    """A batch of one, with an agent for each page. Only the page that the user is on observes and acts.

    For RLlib: `config.environment(ChainView, env_config={"world": world})`. Every agent that has acted is
    paid each reward, or with `"team_reward": False` only the one that earned it.
    """

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        self.single, self.team_reward = GymView(config), config.get("team_reward", True)
        self.possible_agents, self.agents = list(self.single.world.pages), list(self.single.world.pages)
        self.observation_spaces = dict.fromkeys(self.agents, self.single.observation_space)
        self.action_spaces = dict.fromkeys(self.agents, self.single.action_space)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[dict, dict]:
        seen, _ = self.single.reset(seed=seed)
        self._acted: list[Any] = []
        return {self._page: seen}, {}

    def step(self, action_dict: dict) -> tuple[dict, dict, dict, dict, dict]:
        page = self._page
        if page not in self._acted:
            self._acted.append(page)
        seen, reward, left, cut_off, _ = self.single.step(action_dict[page])
        rewards = dict.fromkeys(self._acted if self.team_reward else [page], reward)
        observers = self._acted if left or cut_off else [self._page]
        return dict.fromkeys(observers, seen), rewards, {"__all__": left}, {"__all__": cut_off}, {}

    @property
    def _page(self) -> Any:
        assert self.single.observation.pages is not None
        return self.possible_agents[int(self.single.observation.pages)]
