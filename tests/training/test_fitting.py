"""Models that are fitted by Ray Train's workers."""

import os
from functools import partial

import pytest
import ray
import torch

import rlrecsys
from rlrecsys.core.local_ray import local_ray
from rlrecsys.tasks.config import TrainConfig
from rlrecsys.tasks.model_cache import keep, weights_file
from rlrecsys.tasks.simulators import Simulators
from rlrecsys.tasks.task import task_class
from tests.baskets.shops import SMALL_GROCER
from tests.quick import SMALL_MODEL


def dying_once(folder, fit):
    folder.mkdir(exist_ok=True)
    (folder / str(os.getpid())).touch()
    if folder.name == "user model" and len(list(folder.iterdir())) == 1:
        os._exit(1)
    torch.set_num_threads(1)
    return fit()


def test_a_killed_worker_starts_again_and_the_run_is_that_of_one_machine(shop_file, tmp_path, monkeypatch):
    settings = SMALL_MODEL | {"user_model.updates": 5, "user_model.state": "lstm"}
    train = partial(rlrecsys.train, shop_file, algo="ease", settings=settings)
    alone, fits = train(tmp_path / "alone"), Simulators.fits

    def fragile_fits(simulators):
        return {stage: partial(dying_once, tmp_path / stage, fit) for stage, fit in fits(simulators).items()}

    monkeypatch.setattr(Simulators, "fits", fragile_fits)
    monkeypatch.setattr(
        "rlrecsys.tasks.slate_simulators.fit_user_model", lambda *_: pytest.fail("fitted here")
    )
    monkeypatch.setattr("rlrecsys.training.fitting.MOST_CPUS", 1)
    with local_ray(num_cpus=2):
        assert train(tmp_path / "spread", address=ray.get_runtime_context().gcs_address) == alone
    assert [len(list((tmp_path / stage).iterdir())) for stage in ("user model", "held-out simulator")] == [
        2,
        1,
    ]


@pytest.mark.parametrize(
    ("task", "world", "settings"),
    [
        ("basket", SMALL_GROCER, {"agent": {"recommender": {"width": 8}}}),
        ("slate", "shop", {"user_model": {"updates": 4}, "simulator": {"judge_slates": 100}}),
        ("chain", "funnel", {"user_model": {"updates": 2}}),
    ],
)
def test_a_task_takes_up_models_that_were_fitted_elsewhere(task, world, settings, tmp_path):
    def travelled(thing):
        return ray.cloudpickle.loads(ray.cloudpickle.dumps(thing))

    rlrecsys.simulate(world, log := tmp_path / "log.csv", visits=200)
    config = TrainConfig.parse(settings | {"log": str(log), "task": task})
    problem = task_class(task)(config, tmp_path, lambda *state: pytest.fail("fitted here"))
    for stage, fit in problem.fits().items():
        keep(travelled(travelled(fit)()), weights_file(tmp_path, stage))
    here, there = task_class(task)(config).training_job(), problem.training_job()
    torch.testing.assert_close(here.world.state_dict(), there.world.state_dict(), equal_nan=True)
