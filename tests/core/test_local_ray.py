import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from rlrecsys.core.local_ray import environment, local_ray

SCRIPT = """
import os, signal, sys, time
import ray
from ray.tune import Trainable
from rlrecsys.core.local_ray import local_ray

before = dict(os.environ), signal.getsignal(signal.SIGTERM)
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    with local_ray(num_cpus=1):
        with local_ray():
            Trainable()  # makes a folder of results
        in_worker = ray.remote(lambda: os.path.exists(os.path.expanduser("~/ray_bootstrap_config.yaml")))
        print(ray.get(in_worker.remote()), ray.util.get_node_ip_address(), flush=True)
        time.sleep(600)
except (KeyboardInterrupt, SystemExit):
    print(before == (dict(os.environ), signal.getsignal(signal.SIGTERM)), ray.is_initialized())
"""


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_private_ray_is_quiet_stays_on_loopback_and_leaves_nothing(stop, tmp_path):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    # Were RAY_ADDRESS obeyed, the script would try to join a Ray that is not its own.
    variables = inherited | {"HOME": str(tmp_path), "RAY_ADDRESS": "127.0.0.1:1"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with psutil.Popen([sys.executable, "-c", SCRIPT], env=variables, **pipes) as script:
        try:
            assert script.stdout.readline().split() == ["True", "127.0.0.1"]
            children = script.children(recursive=True)
            sockets = [socket for child in children for socket in child.net_connections()]
            hosts = {socket.laddr.ip for socket in sockets if socket.status == "LISTEN"}
            raylet = next(child for child in children if child.name() == "raylet").environ()
        finally:
            script.send_signal(stop)
        output, errors = script.communicate(timeout=120)

    assert hosts <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    assert len(raylet["RAY_AUTH_TOKEN"]) == 64
    assert (output.split(), errors) == (["True", "False"], "")
    _, survivors = psutil.wait_procs(children, timeout=30)
    assert [child for child in survivors if child.status() != psutil.STATUS_ZOMBIE] == []
    assert list(tmp_path.iterdir()) == []
    assert not Path(raylet["HOME"]).exists()


def test_the_environment_is_put_back(monkeypatch):
    monkeypatch.setenv("KEPT", "before")
    with environment(KEPT="inside", ADDED="inside"):
        assert os.environ["KEPT"] == os.environ["ADDED"] == "inside"
    assert os.environ["KEPT"] == "before"
    assert "ADDED" not in os.environ


def test_a_ray_at_an_address_is_joined_and_left_running():
    import ray

    guest = """
import sys, ray
from rlrecsys.core.local_ray import local_ray
with local_ray(sys.argv[1]):
    print(ray.get_runtime_context().get_node_id())
"""
    with local_ray(num_cpus=1):
        context = ray.get_runtime_context()
        command = [sys.executable, "-c", guest, context.gcs_address]
        assert subprocess.check_output(command, text=True, timeout=120).strip() == context.get_node_id()
        assert ray.get(ray.remote(lambda: "alive").remote()) == "alive"
