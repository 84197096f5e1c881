import json

import polars as pl
import pytest
import torch
from ray import tune

import rlrecsys
from rlrecsys.core.errors import TrainingError
from rlrecsys.core.local_ray import local_ray
from rlrecsys.core.location import Location
from rlrecsys.recommenders.registry import AGENTS
from rlrecsys.tasks import slate_simulators
from rlrecsys.training.cluster import require_shared
from rlrecsys.training.job import Resources
from rlrecsys.training.sweeps.trial import Study, Trial
from tests.quick import SMALL_MODEL, task_in
from tests.sweeps.small import ROOT, TINY_AGENT, tiny

SHRUNK = {"agent": TINY_AGENT, "trials": 4, "simulator.judge_slates": 500}


@pytest.fixture(scope="module", autouse=True)
def one_cpu():
    """Trials take turns in one process, so their order is fixed and RLlib is imported once a sweep."""
    with local_ray(num_cpus=1):
        yield


def run_file(name, out, **settings):
    return rlrecsys.sweep(ROOT / "tune_configs" / name, out, settings=SHRUNK | settings)


def test_quick_fits_its_models_once_and_ships_the_best_trial(tmp_path, monkeypatch):
    fits, fit = [], slate_simulators.fit_user_model
    monkeypatch.setattr(slate_simulators, "fit_user_model", lambda *given: fits.append(given) or fit(*given))
    shop = {"env": {"world": "shop", "horizon": 6}, "visits": 500}
    network = SMALL_MODEL | {"user_model.updates": 5, "user_model.state": "lstm"}
    results = run_file("quick.yaml", tmp_path / "run", **network, simulate=shop)
    assert len(fits) == 2  # the simulator's and the held-out simulator's

    table = pl.read_csv(tmp_path / "run/trials.csv")
    winner = table.row(0, named=True)
    assert winner["validation"] == table["validation"].max() == max(score for _, score in results.curve)
    assert table["trial"].to_list() == [trial["trial"] for trial in results.trials]
    shipped = rlrecsys.load(tmp_path / "run")
    saved = json.loads((tmp_path / "run/config.json").read_text())
    assert shipped.policy.agent.config.lr == saved["agent"]["lr"] == winner["lr"]
    assert len(shipped.recommend(users=[7], k=3)) == 3
    boards = {path.parent.name for path in tmp_path.glob("run/tensorboard/*/*tfevents*")}
    assert boards == set(table["trial"])
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


def test_asha_stops_weak_trials_and_the_first_is_plain_training(tmp_path):
    trials = run_file("asha.yaml", tmp_path / "run", trials=6).trials
    assert {(trial["status"], trial["trained_steps"]) for trial in trials} == {
        ("finished", 3072),
        ("stopped", 1024),
    }
    settings = {key: SHRUNK[key] for key in ("agent", "simulator.judge_slates")}
    plain = rlrecsys.train(out=tmp_path / "plain", env="interest-evolution", algo="ppo", settings=settings)
    first = next(trial for trial in trials if trial["trial"] == "trial-000")
    assert first["validation"] == pytest.approx(max(score for _, score in plain.curve))


def test_optuna_proposes_inside_the_space(tmp_path):
    trials = run_file("optuna.yaml", tmp_path / "run", env="bait", trials=5, parallel=1).trials
    assert len({trial["lr"] for trial in trials}) == 5
    assert all(32 <= trial["width"] <= 128 and trial["status"] in ("finished", "stopped") for trial in trials)


def test_pbt_replaces_a_trial_that_cannot_learn(tmp_path):
    search = {"lr": {"low": 0, "high": 0.02, "log": False}, "width": [16, 32]}
    trials = run_file(
        "pbt.yaml", tmp_path / "run", env="bait", search=search, agent=TINY_AGENT | {"lr": 0}
    ).trials
    assert {trial["status"] for trial in trials} == {"finished"}
    assert all(0 < trial["lr"] <= 0.02 for trial in trials), trials  # the first began at 0


def test_a_trial_takes_over_anothers_weights_and_keeps_its_own_rate(tmp_path):
    method = AGENTS["cascade-dqn"]
    base = method.config_class(**TINY_AGENT)
    require_shared(Location.of(tmp_path))
    trainable = tune.with_parameters(
        Trial, study=Study(task_in("bait"), method, base, 0, Resources(), Location.of(tmp_path))
    )
    donor, frozen = trainable({"lr": 0.01}), trainable({"lr": 0})
    donor.train()
    frozen.restore(donor.save(str(tmp_path / "handed")))
    assert frozen.train()["timesteps_total"] == 1024
    torch.testing.assert_close(frozen.algorithm._weights(), donor.algorithm._weights(), atol=0, rtol=0)
    frozen.stop()
    donor.stop()


def test_a_sweep_whose_trials_all_diverge_fails_loudly(tmp_path):
    with pytest.raises(TrainingError, match=r"no trial succeeded\. trial-000: .* finite"):
        rlrecsys.sweep(tiny(search={"lr": [1e20]}, trials=2), tmp_path / "run")
    assert not any(tmp_path.iterdir())


def test_a_log_that_changed_is_not_resumed(shop_file, tmp_path):
    def interrupt(stage, done, note):
        raise KeyboardInterrupt

    log, rows = tmp_path / "log.csv", pl.read_csv(shop_file)
    rows.write_csv(log)
    with pytest.raises(KeyboardInterrupt):
        rlrecsys.train(log, tmp_path / "run", settings=SMALL_MODEL, progress=interrupt)
    rows.with_columns(pl.col("item") + 1).write_csv(log)
    with pytest.raises(rlrecsys.InputError, match="has changed"):
        rlrecsys.train(log, tmp_path / "run", settings=SMALL_MODEL, resume=True)


@pytest.mark.parametrize("resources", [{"runners": 2}, {"learners": 64, "gpus_per_learner": 1}])
def test_resources_that_can_never_come_are_refused_before_the_log_is_read(tmp_path, resources):
    message = r"needs .* at once, and the cluster can give at most 1 node\(s\) with 1 CPU"
    with pytest.raises(rlrecsys.InputError, match=message):
        rlrecsys.sweep(tiny(env=None, log="absent.csv", resources=resources), tmp_path / "run")
    with pytest.raises(rlrecsys.InputError, match=message):
        rlrecsys.train("absent.csv", tmp_path / "run", settings={"resources": resources})


def test_a_trial_on_a_node_without_the_folder_fails_before_it_trains(tmp_path, monkeypatch):
    monkeypatch.setattr("rlrecsys.training.cluster.require_shared", lambda folder: None)  # it joined later
    monkeypatch.setattr("rlrecsys.training.sweeps.tuning.RETRIES", 0)  # each would import RLlib anew
    with pytest.raises(TrainingError, match=r"no trial succeeded.*cannot see"):
        rlrecsys.sweep(tiny(trials=1), tmp_path / "run")
