"""On the head: wait until every worker has joined. Without this, `ray up` succeeds even if none ever does."""

import time
from pathlib import Path

import ray
import yaml

PATIENCE_MINUTES = 20  # a new worker first installs torch

config = yaml.safe_load(Path("~/ray_bootstrap_config.yaml").expanduser().read_bytes())
expected = config["available_node_types"][config["head_node_type"]]["min_workers"]
ray.init("auto", logging_level="ERROR", log_to_driver=False)
deadline = time.monotonic() + 60 * PATIENCE_MINUTES
while (joined := sum(node["Alive"] for node in ray.nodes()) - 1) < expected:
    if time.monotonic() > deadline:
        raise SystemExit(f"Only {joined} of {expected} workers joined. `ray monitor` shows why.")
    time.sleep(2)
print(f"{joined} of {expected} workers joined.")
