from types import SimpleNamespace

import pytest
import yaml

import rlrecsys
from rlrecsys.core.location import Location
from rlrecsys.recommenders.registry import AGENTS
from rlrecsys.training.cluster import Share, fits, trial_shares
from rlrecsys.training.job import Resources
from rlrecsys.training.sweeps.ledger import Ledger, TrialRecord
from rlrecsys.training.sweeps.schedulers import scheduler_for, searcher_for
from rlrecsys.training.sweeps.search import within
from rlrecsys.training.sweeps.trial import Study
from rlrecsys.workflows.sweep_config import SweepConfig
from tests.quick import task_in
from tests.sweeps.small import tiny


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"trails": 3}, "did you mean 'trials'"),
        ({"env": None, "logs": "clicks.csv"}, "did you mean 'log'"),
        ({"search": {"gama": [0.9]}}, "search: unknown setting 'gama'; did you mean 'gamma'"),
        ({"search": {"lr": {"low": 0.1, "hihg": 1}}}, "did you mean 'high'"),
        ({"resources": {"runers": 1}}, "did you mean 'runners'"),
        ({"search": {"gamma": {"low": 0.5, "high": 1.5}}}, "gamma: .* less than or equal to 1"),
        ({"search": {"width": {"low": 8.5, "high": 64}}}, "width: .* integer"),
        ({"search": {"lr": {"low": 0.1, "high": 0.01}}}, "low below high"),
        ({"search": {"lr": {"low": 0, "high": 1, "log": True}}}, "above 0"),
        ({"search": {"lr": []}}, "list of choices"),
        ({"search": {"lr": 0.1}}, "valid list"),
        ({"search": {"double": {"low": 0, "high": 1}}}, "list its choices"),
        ({"search": {"validations": [2, 4]}}, "cannot vary"),
        ({"search": {}}, "at least 1"),
        ({"scheduler": "hyperband"}, "'asha', 'pbt' or 'optuna'"),
        ({"scheduler": "pbt", "parallel": 2}, "whole population"),
        ({"log": "clicks.csv"}, "exactly one of"),
        ({"env": None, "log": "clicks.csv", "algo": "popular", "agent": {}}, "unknown setting 'lr'"),
        ({"algo": ["ppo", "slateq"], "scheduler": "pbt"}, "one agent's settings"),
        ({"algo": ["ppo", "slateq"], "trials": 1}, "as many trials"),
        ({"algo": ["ppo", "slateq"], "agent": {"gama": 0.5}}, "did you mean 'gamma'"),
        ({"algo": ["ppo", "ease"]}, "fitted to a log"),
        ({"search": {"user_model.width": [8, 16]}}, "only on a log"),
        ({"env": None, "log": "a.csv", "search": {"user_model.widht": [8]}}, "did you mean 'width'"),
    ],
)
def test_a_bad_file_is_one_clear_error_and_writes_nothing(tmp_path, changes, message):
    (tmp_path / "sweep.yaml").write_text(yaml.safe_dump(tiny(**changes)))
    with pytest.raises(rlrecsys.InputError, match=rf"sweep\.yaml: .*{message}"):
        rlrecsys.sweep(tmp_path / "sweep.yaml", tmp_path / "run")
    assert [path.name for path in tmp_path.iterdir()] == ["sweep.yaml"]


def test_values_take_their_settings_type_and_are_held_inside_the_space():
    search = yaml.safe_load("{lr: [1e-4, 1e-2], width: {low: 8, high: 16}, gamma: {low: 0, high: 1}}")
    plan = SweepConfig.parse(tiny(search=search))
    point = within(plan.axes(plan.method_settings()), {"lr": 0.009, "width": 64, "gamma": 1.14})
    assert repr(point) == "{'lr': 0.01, 'width': 16, 'gamma': 1.0}"


def planned(folder, entries=(), **changes):
    """The arguments of `scheduler_for`, with a ledger that has been through the disk."""
    plan, folder = SweepConfig.parse(tiny(**changes)), Location.of(folder)
    ledger = Ledger(folder)
    ledger.entries.update(entries)
    ledger.save()
    study = Study(task_in("bait"), AGENTS[plan.algo], plan.method_settings(), 0, plan.resources, folder)
    return plan, study, Ledger(folder)


def test_asha_remembers_its_rungs_and_spares_the_first_trial(tmp_path):
    earlier = {"trial-001": TrialRecord(point={"lr": 0.001}, status="finished", scores=[0, 4, 5, 6])}

    def decision(name, score):
        scheduler = scheduler_for(*planned(tmp_path, earlier))
        trial = SimpleNamespace(trial_id="new", custom_trial_name=name)
        scheduler.on_trial_add(None, trial)
        return scheduler.on_trial_result(None, trial, {"validations": 2, "best_validation": score})

    assert decision("trial-002", 4.9) == "STOP"
    assert decision("trial-002", 5.1) == decision("trial-000", 1) == "CONTINUE"


def test_optuna_goes_on_with_unfinished_trials_and_learns_from_finished_ones(tmp_path):
    rates = [1e-4 * 1.2**power for power in range(25)]
    earlier = {
        f"trial-{number:03}": TrialRecord(point={"lr": lr}, status="finished", scores=[-lr])
        for number, lr in enumerate(rates)
    } | {"trial-025": TrialRecord(point={"lr": 0.007})}
    plan, study, ledger = planned(tmp_path, earlier, scheduler="optuna", trials=31)
    names = ledger.unsettled(plan.trials)
    searcher = searcher_for(plan, study, ledger, names)
    resumed, *fresh = (searcher.suggest(name)["lr"] for name in names)
    assert resumed == 0.007
    assert len(fresh) == 5
    assert max(fresh) < 1e-3


def test_only_a_trial_that_ended_well_can_win_and_a_crashed_one_runs_again(tmp_path):
    endings = [("stopped", 2), ("diverged", 9), ("crashed", 8), ("finished", 2)]
    earlier = {
        f"trial-{number:03}": TrialRecord(point={}, status=status, scores=[0, score, 1])
        for number, (status, score) in enumerate(endings)
    }
    *_, ledger = planned(tmp_path, earlier)
    assert ledger.best() == ledger.table()[0]["trial"] == "trial-000"
    assert ledger.unsettled(5) == ["trial-002", "trial-004"]


def test_pbt_varies_only_what_copied_weights_allow(tmp_path):
    search = {"lr": [0.001, 0.01], "width": [8, 16], "capacity": [100, 200]}
    scheduler = scheduler_for(*planned(tmp_path, scheduler="pbt", search=search))
    assert list(scheduler._hyperparam_mutations) == ["lr"]
    with pytest.raises(rlrecsys.InputError, match="can change during training"):
        scheduler_for(*planned(tmp_path, scheduler="pbt", search={"width": [8, 16]}))


@pytest.mark.parametrize(
    ("resources", "nodes", "expected"),
    [
        ({"runners": 2, "learners": 1}, [Share(CPU=2), Share(CPU=2)], True),
        ({"runners": 3, "learners": 1}, [Share(CPU=2), Share(CPU=2)], False),
        ({"runners": 4, "gpus_per_learner": 1}, [Share(CPU=4), Share(CPU=1, GPU=1)], True),
        ({"learners": 3, "gpus_per_learner": 1}, [Share(CPU=8, GPU=1)] * 2, False),
        ({"learners": 1, "gpus_per_learner": 0.1}, [Share(CPU=1, GPU=1)], True),
    ],
)
def test_a_trial_fits_only_if_each_process_fits_on_a_node(resources, nodes, expected):
    assert fits(trial_shares(Resources(**resources)), nodes) is expected


@pytest.mark.parametrize(("learners", "gpus"), [(1, 2), (0, 1.5), (2, 0.5)])
def test_gpus_that_learners_cannot_use_are_refused(learners, gpus):
    with pytest.raises(rlrecsys.InputError, match="GPU"):
        Resources.parse({"learners": learners, "gpus_per_learner": gpus})
