import runpy
import time
from itertools import count
from pathlib import Path

import pytest
import ray
import yaml
from ray.autoscaler._private.util import prepare_config, validate_config
from ray.serve.schema import ServeDeploySchema

ROOT = Path(__file__).parents[1]


def prepared(name):
    """With Ray's defaults merged in, as `ray up` sees it."""
    return prepare_config(yaml.safe_load((ROOT / name).read_bytes()))


@pytest.mark.parametrize("name", ["cluster.yaml", "cluster/own-machines.yaml"])
def test_a_cluster_file_passes_rays_schema_and_installs_only_this_checkout(name):
    config = prepared(name)
    validate_config(config)
    assert config["auth_mode"] == "token"
    assert all((ROOT / source).exists() for source in config["file_mounts"].values())
    for role in ("head", "worker"):
        commands = " ".join(config[f"{role}_setup_commands"] + config[f"{role}_start_ray_commands"])
        assert "cluster/install.sh" in commands
        assert "ray-wheels" not in commands  # Ray's default is a nightly
        assert "0.0.0.0" not in commands


def test_ray_up_fails_where_only_the_head_starts(tmp_path, monkeypatch, capsys):
    def await_workers(*alive):
        monkeypatch.setattr(ray, "nodes", lambda: [{"Alive": each} for each in alive])
        runpy.run_path(ROOT / "cluster/await_workers.py")

    config = prepared("cluster/own-machines.yaml")
    assert "await_workers.py" in config["head_start_ray_commands"][-1]
    (tmp_path / "ray_bootstrap_config.yaml").write_text(yaml.dump(config))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(ray, "init", lambda *given, **named: None)
    monkeypatch.setattr(time, "monotonic", count(step=3600).__next__)
    with pytest.raises(SystemExit, match="0 of 1 workers"):
        await_workers(True, False)
    await_workers(True, False, True)
    assert "1 of 1 workers joined" in capsys.readouterr().out


def test_no_aws_node_gets_rays_own_open_security_group():
    kinds = prepared("cluster.yaml")["available_node_types"]
    assert list(kinds) == ["head", "cpu_worker", "gpu_worker"]
    assert all(kind["node_config"]["SecurityGroupIds"] for kind in kinds.values())


def test_the_deployment_serves_what_the_documented_sweep_writes():
    config = ServeDeploySchema.model_validate(yaml.safe_load((ROOT / "serve/cluster.yaml").read_bytes()))
    assert config.http_options.host == "127.0.0.1"
    assert f"--out {config.applications[0].args['run']} " in (ROOT / "docs/cluster.md").read_text("utf-8")


def test_the_head_does_not_get_rays_own_broad_role():
    assert prepared("cluster.yaml")["available_node_types"]["head"]["node_config"]["IamInstanceProfile"]
