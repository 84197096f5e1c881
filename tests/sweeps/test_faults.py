import os
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest
import ray
import yaml
from ray._private.node import Node
from ray._private.parameter import RayParams

import rlrecsys
from rlrecsys.core.local_ray import local_ray
from rlrecsys.core.location import Location
from rlrecsys.training.sweeps.ledger import Ledger
from tests.sweeps.small import tiny

UNCUT = tiny(interval=99)
IMPATIENT = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500}
KILLS_ITSELF = """
import os, signal, sys, rlrecsys
from tests.sweeps.test_faults import entries, in_mid_sweep
def strike(stage, done, note):
    if in_mid_sweep(entries(sys.argv[2]), ended=2):
        os.kill(os.getpid(), signal.SIGKILL)
rlrecsys.sweep(sys.argv[1], sys.argv[2], address=sys.argv[3], progress=strike)
"""


@pytest.fixture(scope="module", autouse=True)
def two_cpus():
    with local_ray(num_cpus=2, _system_config=IMPATIENT):
        yield


def entries(out):
    run = Location.of(out)
    return Ledger(run.with_name(f".{run.name}.unfinished")).entries


def in_mid_sweep(known, ended):
    under_way = any(entry.status == "running" and len(entry.scores) > 2 for entry in known.values())
    return under_way and sum(entry.settled for entry in known.values()) >= ended


def once(out, due, strike):
    """A progress callback that strikes when `due`, and the ledger at that moment."""
    before = {}

    def progress(stage, done, note):
        if stage == "trials" and not before and due(entries(out)):
            before.update(entries(out))
            strike()

    return progress, before


def assert_nothing_lost(results, before, count=4):
    after = {trial["trial"]: trial for trial in results.trials}
    assert [(trial["status"], trial["trained_steps"]) for trial in after.values()] == [
        ("finished", 3072)
    ] * count
    assert before
    for name, entry in before.items():
        assert after[name]["lr"] == entry.point["lr"]
        assert after[name]["validation"] >= max(entry.scores)
        if entry.settled:  # had it run again, it would have taken more time
            assert after[name]["seconds"] == round(entry.seconds, 1)


def test_a_killed_driver_resumes_each_trial_where_it_was(tmp_path):
    plan, out = tmp_path / "sweep.yaml", tmp_path / "run"
    plan.write_text(yaml.safe_dump(UNCUT | {"parallel": 1}))
    address = ray.get_runtime_context().gcs_address
    killed = subprocess.run([sys.executable, "-c", KILLS_ITSELF, plan, out, address], timeout=600)
    assert killed.returncode == -signal.SIGKILL
    assert not out.exists()

    before, reports = entries(out), []
    with pytest.raises(rlrecsys.InputError, match="--resume"):
        rlrecsys.sweep(plan, out)
    with pytest.raises(rlrecsys.InputError, match="other settings for seed"):
        rlrecsys.sweep(plan, out, settings={"seed": 1}, resume=True)
    results = rlrecsys.sweep(plan, out, resume=True, progress=lambda *report: reports.append(report))
    assert_nothing_lost(results, before)
    assert len(reports) == 4 * 6 - sum(len(entry.scores) - 1 for entry in before.values())
    assert rlrecsys.sweep(plan, out, resume=True) == results


def test_ctrl_c_frees_the_cluster_and_a_resumed_sweep_may_be_shorter(tmp_path):
    out, plan = tmp_path / "run", UNCUT | {"parallel": 1}
    progress, before = once(
        out, lambda known: in_mid_sweep(known, 1), lambda: os.kill(os.getpid(), signal.SIGINT)
    )
    with pytest.raises(KeyboardInterrupt):
        rlrecsys.sweep(plan, out, progress=progress)
    assert ray.get(ray.remote(num_cpus=2)(lambda: "free").remote(), timeout=120) == "free"
    assert_nothing_lost(rlrecsys.sweep(plan | {"trials": 2}, out, resume=True), before, count=2)


def test_a_killed_runner_is_replaced(tmp_path):
    def kill_the_runner():
        actors = ray._private.state.actors(actor_state_name="ALIVE").values()
        (runner,) = (actor for actor in actors if actor["ActorClassName"] == "BatchedEnvRunner")
        psutil.Process(runner["Pid"]).kill()

    progress, before = once(tmp_path / "run", lambda known: in_mid_sweep(known, 0), kill_the_runner)
    plan = UNCUT | {"trials": 1, "resources": {"runners": 1}}
    assert_nothing_lost(rlrecsys.sweep(plan, tmp_path / "run", progress=progress), before, count=1)


def test_a_trial_that_loses_its_node_goes_on_elsewhere(tmp_path):
    head_is_busy = ray.util.placement_group([{"CPU": 2}])
    assert head_is_busy.wait(120)
    address = ray.get_runtime_context().gcs_address
    ports = {
        "node_manager_port": 0,
        "min_worker_port": 0,
        "max_worker_port": 0,
        "dashboard_agent_listen_port": None,
    }
    parameters = RayParams(
        gcs_address=address, node_ip_address="127.0.0.1", num_cpus=1, object_store_memory=2**27, **ports
    )
    node = Node(parameters, head=False, shutdown_at_exit=False, spawn_reaper=False)

    raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)

    def remove():
        # Workers outlive their raylet by a second, in which a trial this small would finish.
        for worker in raylet.children(recursive=True) if raylet.is_running() else []:
            with suppress(psutil.NoSuchProcess):
                worker.kill()
        node.kill_all_processes(check_alive=False, allow_graceful=False)
        ray.util.remove_placement_group(head_is_busy)

    progress, before = once(tmp_path / "run", lambda known: in_mid_sweep(known, 1), remove)
    try:
        results = rlrecsys.sweep(UNCUT | {"trials": 2, "parallel": 1}, tmp_path / "run", progress=progress)
    finally:
        remove()
    assert_nothing_lost(results, before, count=2)
    nodes = {trial["trial"]: trial["nodes"].split() for trial in results.trials}
    lost, head = (f"127.0.0.1/{each[:6]}" for each in (node.node_id, ray.get_runtime_context().get_node_id()))
    assert nodes == {"trial-000": [lost], "trial-001": [lost, head]}
