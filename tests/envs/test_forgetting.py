import polars as pl
import pytest
import torch

from rlrecsys.core.observation import History
from rlrecsys.core.policy import RandomPolicy
from rlrecsys.core.progress import silent
from rlrecsys.core.settings import nested
from rlrecsys.tasks.config import TrainConfig
from rlrecsys.tasks.task import task_class
from tests.bundle.runs import shop_log
from tests.quick import SMALL_MODEL


@pytest.mark.parametrize(
    ("task", "state", "memory"),
    [("slate", "traces", 3), ("slate", "lstm", 3), ("chain", None, 3), ("slate", "traces", 20)],
)
def test_an_agents_belief_rests_on_the_steps_that_serving_would_read(task, state, memory, tmp_path):
    log = shop_log(users=60, length=45).with_columns(page=pl.col("impression") % 2)
    log.write_parquet(path := tmp_path / "log.parquet")
    settings = SMALL_MODEL | {
        "user_model": {"updates": 10, "memory": memory, "state": state},
        "simulator.cautious": False,
    }
    config = TrainConfig.parse(nested(settings, {"log": str(path), "task": task}))
    seen, generator = (
        task_class(task)(config, tmp_path, silent).simulators.training,
        torch.Generator().manual_seed(0),
    )
    world, model = seen.world, seen.model
    with torch.no_grad():
        users = world.start(40, generator)
        history: History = world.initial_history(users)
        for _ in range(world.horizon):
            asked = world.observe(users)
            users, response = world.step(
                users, RandomPolicy().act(asked, world.slate_size, generator).choices, generator
            )
            response.left[:] = False
            history = history.followed_by(
                response.as_history(None if history.context is None else asked.context)
            )
            context = world.observe(users).context
            served = model.follow(history, context).classes
            model.config = model.config.model_copy(
                update={"memory": memory + memory // 20}
            )  # the cut may be late
            late = model.follow(history, context).classes
            model.config = model.config.model_copy(update={"memory": memory})
            errors = [(users.belief.classes - each).abs().amax(1) for each in (served, late)]
            assert torch.minimum(*errors).max() < 1e-3
    assert (users.inner.belief.classes - served).abs().max() > 1e-2
