"""A long log on a cluster: Ray Data prepares its shards, and Ray Train's workers share each fit."""

import os
from functools import partial

import polars as pl
import pytest
import ray
import torch
from polars.testing import assert_frame_equal
from torch import nn

import rlrecsys
from rlrecsys.core import parallel
from rlrecsys.data import sharding
from rlrecsys.data.options import DataOptions
from rlrecsys.evaluation.seen import read_seen
from rlrecsys.models.descent import minimise
from rlrecsys.training import fitting
from rlrecsys.training.cluster import Share
from rlrecsys.training.job import Resources

SETTINGS = {"data.memory_rows": 6000, "user_model.updates": 60, "user_model.width": 8}


@pytest.fixture
def address(ray_cluster):
    return ray.get_runtime_context().gcs_address


def dying_once(mark, work, *given):
    with mark.open("a") as file:
        file.write(f"{parallel.workers()}\n")
    if parallel.rank() == parallel.workers() - 1 and not (dead := mark.with_suffix(".dead")).exists():
        dead.touch()
        os._exit(1)
    torch.set_num_threads(1)
    return work(*given)


def test_a_worker_is_killed_in_each_stage_and_the_run_has_the_rows_of_one_machine(
    address, tmp_path, monkeypatch
):
    log = rlrecsys.simulate({"world": "shop", "items": 40}, visits=400)
    train = partial(rlrecsys.train, log, algo="click-greedy", settings=SETTINGS)
    alone, fitted = train(tmp_path / "alone"), fitting._fitted
    monkeypatch.setattr(sharding, "_prepared", partial(dying_once, tmp_path / "shards", sharding._prepared))
    monkeypatch.setattr(
        fitting,
        "_fitted",
        lambda stage, fit, how: fitted(stage, partial(dying_once, tmp_path / "fits", fit), how),
    )
    spread = train(tmp_path / "spread", address=address)
    assert (tmp_path / "shards.dead").exists()
    assert (tmp_path / "fits").read_text().split().count("2") >= 5  # of two fits, and the one that was lost
    assert spread.data == alone.data
    for read in (read_seen, lambda run: rlrecsys.load(run).known.rows):
        assert_frame_equal(read(tmp_path / "spread"), read(tmp_path / "alone"), check_row_order=False)
    ours, theirs = (run.comparisons["choices"].gains["user model"] for run in (spread, alone))
    assert theirs.low < ours.mean < theirs.high


def test_a_bad_cell_that_a_worker_finds_is_reported_as_here(address, tmp_path):
    row = pl.int_range(900)
    log = pl.select(user=row // 3, item=row % 7, time=(1_700_000_000 + row).cast(pl.String))
    sampled = sharding.load_log(log, DataOptions(memory_rows=600)).users
    bad = 3 * min({*range(300)} - {*sampled})
    spoilt = log.with_columns(log["time"].scatter(bad, "soon"))
    with pytest.raises(rlrecsys.InputError, match=f"row {bad + 1}: 'soon'"):
        rlrecsys.train(spoilt, tmp_path / "run", settings={"data.memory_rows": 600}, address=address)


def test_retraining_on_a_cluster_gives_the_run_that_it_gives_here(address, shop_file, tmp_path, monkeypatch):
    rlrecsys.train(
        shop_file, run := tmp_path / "run", algo="click-greedy", settings={"user_model.updates": 8}
    )
    later = rlrecsys.simulate({"world": "shop", "items": 40, "price_spread": 0.3}, visits=50, seed=1)
    retrain = partial(rlrecsys.retrain, run, log=later.with_columns(pl.col("user") + 10**6))
    retrain(out=tmp_path / "here")
    monkeypatch.setattr("rlrecsys.models.effects.fitting._fit", lambda *_: pytest.fail("fitted here"))
    monkeypatch.setattr(fitting, "MOST_CPUS", 1)
    retrain(out=tmp_path / "there", address=address)
    weights = (rlrecsys.load(tmp_path / name).policy.state_dict() for name in ("here", "there"))
    torch.testing.assert_close(*weights, equal_nan=True)


def regression():
    """Each worker knows one of two targets, and only the second has a use for `bias`."""
    model = nn.ModuleDict({"rows": nn.Embedding(2, 1, sparse=True), "line": nn.Linear(1, 1)})
    own = parallel.rank()

    def loss():
        line = model.line.weight.sum() - 4 * own
        return (
            (model.rows(torch.tensor(own)) - own - 1).square().sum()
            + line**2
            + (model.line.bias.sum() ** 2 if own else 0)
        )

    minimise([torch.optim.SGD(model.parameters(), 0.1)], loss, 200, lambda done: 1)
    return model


def test_workers_follow_the_mean_of_dense_sparse_and_missing_gradients(address):
    ((_, model),) = fitting.fit_side_by_side(Resources(workers=2), {"regression": regression}, 1)
    assert [
        *model.rows.weight[:, 0].tolist(),
        model.line.weight.item(),
        model.line.bias.item(),
    ] == pytest.approx([1, 2, 2, 0], abs=1e-3)


@pytest.mark.parametrize(
    ("nodes", "asked", "shards", "workers", "each"),
    [
        ([Share(CPU=8)] * 3, None, 1, 1, {"CPU": 4}),
        ([Share(CPU=8)] * 3, None, 50, (1, 12), {"CPU": 2}),
        ([Share(CPU=8)] * 3, 20, 1, 20, {"CPU": 1}),
        ([Share(CPU=8)] * 3, 20, 0, 1, {"CPU": 4}),
        ([Share(CPU=8), Share(GPU=4, CPU=8)], None, 50, (1, 4), {"GPU": 1, "CPU": 2}),
        ([Share(CPU=8), Share(GPU=1, CPU=8)], 4, 50, 4, {"CPU": 2}),
    ],
)
def test_how_many_workers_a_fit_takes(nodes, asked, shards, workers, each, monkeypatch):
    monkeypatch.setattr(fitting, "live_nodes", lambda: nodes)
    monkeypatch.setattr(fitting, "free_gpus", lambda: sum(node.GPU for node in nodes))
    scaling = fitting.scaling_for(Resources(workers=asked), shards)
    assert (scaling.num_workers, scaling.resources_per_worker) == (workers, each)
