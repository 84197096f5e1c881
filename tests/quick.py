"""Settings and helpers for training in a second or two."""

from functools import partial

from rlrecsys.envs.registry import make_world
from rlrecsys.evaluation.rollouts import mean_reward
from rlrecsys.recommenders.registry import AGENTS
from rlrecsys.training.algorithm import SlateAlgorithmConfig
from rlrecsys.training.job import Resources, TrainingJob

SMALL_MODEL = {"user_model.width": 16, "user_model.updates": 50, "simulator.judge_slates": 500}
SMALL_AGENT = {"steps": 2048, "users": 64, "batch_size": 128, "validations": 2, "width": 16}
SMALL_BASKETS = {
    "hrl4ba": SMALL_AGENT | {"steps": 256, "inspected": 16, "recommender": {"width": 8}},
    "r4ba": {"width": 8},
    **{name: {"width": 8, "updates": 10} for name in ("r4ba-paper", "fpmc", "dream")},
}


def quick_settings(algo, learning=True):
    """Without `learning`, just enough to take every step of a run."""
    if algo in SMALL_BASKETS:
        return {"agent": SMALL_BASKETS[algo]}
    model = SMALL_MODEL if learning else SMALL_MODEL | {"user_model.updates": 3}
    agent = SMALL_AGENT if learning else SMALL_AGENT | {"steps": 512, "validations": 1}
    return model | ({"agent": agent} if algo in AGENTS or algo is None else {})


def task_in(env):
    world = make_world(env)
    return TrainingJob(world, partial(mean_reward, world, users=200, seed=1))


def algorithm_for(algo="cascade-dqn", env="bait", seed=0, resources=Resources(), **settings):
    method = AGENTS[algo]
    config = method.config_class(**SMALL_AGENT | settings)
    return SlateAlgorithmConfig().for_job(task_in(env), method, config, seed, resources).build_algo()
