import sys

import pytest

import rlrecsys
from tests.evaluation.made_results import agent_results


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    (tmp_path / "config.json").write_text('{"seed": 3, "k": null, "agent": {"gamma": 0.9}}')
    (tmp_path / "metrics.json").write_text(agent_results().model_dump_json())
    return tmp_path


def test_a_run_is_logged_to_a_new_mlflow_run_or_the_active_one(run):
    import mlflow  # once its telemetry is off

    client = mlflow.MlflowClient()
    logged = client.get_run(name := rlrecsys.track(run, "shop"))
    assert client.get_experiment(logged.info.experiment_id).name == "shop"
    assert (logged.data.params, logged.data.tags["advice"]) == (
        {"seed": "3", "agent.gamma": "0.9"},
        "Test first",
    )
    assert logged.data.metrics["gain.low"] == 0.08
    assert logged.data.metrics["ranking.click-greedy.NDCG_at_10"] == pytest.approx(0.2, abs=0.01)
    assert [
        (each.step, each.value) for each in client.get_metric_history(name, "validation")
    ] == agent_results().curve
    assert {each.path for each in client.list_artifacts(name)} == {"metrics.json", "report.html"}
    with mlflow.start_run() as active:
        assert rlrecsys.track(run) == active.info.run_id == mlflow.active_run().info.run_id


def test_without_mlflow_the_extra_is_named(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "mlflow", None)
    with pytest.raises(rlrecsys.InputError, match=r"rlrecsys\[mlflow\]"):
        rlrecsys.track(run)
