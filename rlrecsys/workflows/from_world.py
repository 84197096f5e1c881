"""Training straight in a known world, on its own observations."""

from functools import partial
from pathlib import Path

from rlrecsys.agents.agent import Layout
from rlrecsys.agents.policies import PolicySpec, WorldPolicy
from rlrecsys.bundle.storage import save_bundle
from rlrecsys.core.policy import Policy, RandomPolicy
from rlrecsys.core.seeding import derive_seed
from rlrecsys.envs.registry import make_world
from rlrecsys.evaluation.results import Results
from rlrecsys.evaluation.rollouts import compare_visits, mean_reward
from rlrecsys.training.task import Task
from rlrecsys.workflows.config import TrainConfig
from rlrecsys.workflows.problem import TrainedAgent

TEST_USERS = 2000
UNSERVABLE = (
    "it was trained with --env, on a simulator's inner state, which no request can give. "
    "Write a log with `rlrecsys simulate` and train on that."
)


class WorldProblem:
    def __init__(self, config: TrainConfig) -> None:
        assert config.env is not None
        self.config, self.world = config, make_world(config.env)

    def task(self) -> Task:
        users = min(TEST_USERS, max(200, 2 * self.config.simulator.judge_slates // self.world.horizon))
        seed = derive_seed(self.config.seed, "validation")
        return Task(self.world, partial(mean_reward, self.world, users=users, seed=seed))

    def finish(self, trained: TrainedAgent | None, folder: Path) -> Results:
        assert trained is not None
        world, features = self.world, self.world.item_features
        policy = WorldPolicy(
            PolicySpec(
                algo=trained.algo, items=len(features), agent=trained.settings, layout=Layout.of(world)
            )
        )
        policy.item_features.copy_(features)
        policy.agent.load_state_dict(trained.weights)
        save_bundle(folder, policy.eval(), None, algo=trained.algo, unservable=UNSERVABLE)

        rules: dict[str, Policy] = {**world.rules(), "random": RandomPolicy()}
        validate = self.task().validate
        strongest = max(rules, key=lambda name: validate(rules[name]))
        seed = derive_seed(self.config.seed, "test")
        policies = {trained.algo: policy.agent, **rules}
        visits = compare_visits(
            world, policies, strongest, TEST_USERS, seed, "in the world that trained the agent"
        )
        return Results(
            algo=trained.algo,
            verdict=visits.judge(trained.algo),
            comparisons={"visits": visits},
            curve=trained.curve,
        )
