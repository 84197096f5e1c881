"""Small generated worlds with one mechanism each, and the models fitted to their logs."""

from functools import cache

import rlrecsys
from rlrecsys.envs.registry import make_world
from rlrecsys.tasks.config import TrainConfig
from rlrecsys.tasks.slate import SlateTask

SMALL = {"world": "generated", "items": 36, "topics": 2, "logger": "random", "repeats": True}
WORLDS = {
    "quality": SMALL | {"quality": 0.8},
    "activity": SMALL | {"activity": 1.5},
    "hours": SMALL | {"hours": 1.5},
    "unlocking": SMALL | {"unlocking": 3.0},
    "retention": SMALL | {"days": 28, "leaving": 0, "retention": 1.2},
    "loyalty": SMALL | {"days": 28, "leaving": 0, "activity": 1.0, "loyalty": 1.5},
}
MODEL = {"updates": 160, "kinds": 12, "width": 4, "batch_size": 512, "lr": 0.008}


@cache
def log_of(name):
    return rlrecsys.simulate(WORLDS[name], visits=4000)


@cache
def fitted(name):
    """The simulators, the world, and the world's number for each of the model's items."""
    config = TrainConfig(log=name, user_model=MODEL, simulator={"judge_slates": 2000}).reading(log_of(name))
    task = SlateTask(config)
    return task.simulators, make_world(WORLDS[name]), task.dataset.encoder.items.cast(int).to_torch()
