"""Models that are fitted by Ray Train's workers."""

import os
from functools import partial

import pytest
import ray
import torch

import rlrecsys
from rlrecsys.core.local_ray import local_ray
from rlrecsys.tasks.simulators import Simulators
from tests.quick import SMALL_MODEL


def dying_once(folder, fit):
    folder.mkdir(exist_ok=True)
    (folder / str(os.getpid())).touch()
    if folder.name == "user model" and len(list(folder.iterdir())) == 1:
        os._exit(1)
    torch.set_num_threads(1)
    return fit()


def test_a_killed_worker_starts_again_and_the_run_is_that_of_one_machine(shop_file, tmp_path, monkeypatch):
    train = partial(rlrecsys.train, shop_file, algo="ease", settings=SMALL_MODEL | {"user_model.updates": 5})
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
