"""Training straight in a known world, on its own observations."""

from functools import partial
from pathlib import Path

from rlrecsys.agents.agent import Layout
from rlrecsys.agents.shipped import PolicySpec
from rlrecsys.bundle.storage import save_bundle
from rlrecsys.core.policy import Policy, RandomPolicy
from rlrecsys.core.seeding import derive_seed
from rlrecsys.envs.registry import make_world
from rlrecsys.envs.retrieved import retrieving
from rlrecsys.evaluation.results import Results
from rlrecsys.evaluation.rollouts import compare_totals, mean_reward, visit_totals
from rlrecsys.recommenders.slate import WorldPolicy
from rlrecsys.tasks.config import TrainConfig
from rlrecsys.tasks.task import Task, TrainedAgent, results_of
from rlrecsys.training.job import TrainingJob

TEST_USERS = 2000
UNSERVABLE = (
    "it was trained with --env, on a simulator's inner state, which no request can give. "
    "Write a log with `rlrecsys simulate` and train on that."
)


class WorldTask(Task):
    def __init__(self, config: TrainConfig) -> None:
        assert config.env is not None
        self.seed, self.world = config.seed, make_world(config.env)
        self.seen = retrieving(self.world, config.simulator.candidates)
        users = min(TEST_USERS, max(300, 2 * config.simulator.judge_slates // self.world.horizon))
        self.validation = partial(mean_reward, users=users, seed=derive_seed(config.seed, "validation"))

    def training_job(self) -> TrainingJob:
        return TrainingJob(self.seen, partial(self.validation, self.seen))

    def finish(self, trained: TrainedAgent | None, folder: Path) -> Results:
        assert trained is not None
        algo, features = trained.algo, self.world.item_features
        spec = PolicySpec(algo=algo, items=len(features), agent=trained.settings, layout=Layout.of(self.seen))
        policy = WorldPolicy(spec).eval()
        policy.item_features.copy_(features)
        policy.agent.load_state_dict(trained.weights)
        save_bundle(folder, policy, None, algo=algo, unservable=UNSERVABLE)

        rules: dict[str, Policy] = {**self.world.rules(), "random": RandomPolicy()}
        validated = {name: self.validation(self.world, rule) for name, rule in rules.items()}
        strongest = max(validated, key=validated.__getitem__)
        test = partial(visit_totals, users=TEST_USERS, seed=derive_seed(self.seed, "test"))
        scores = {algo: test(self.seen, policy.agent)}
        scores |= {name: test(self.world, rule) for name, rule in rules.items()}
        visits = compare_totals(scores, strongest, "in the world that trained the agent")
        verdict, baselines = visits.describe_gain(algo), {strongest: validated[strongest]}
        return results_of(algo, verdict, {"visits": visits}, trained, curve_baselines=baselines)
