"""Requests a second and latency of `rlrecsys serve` as it starts by default, beside its rivals. Needs wrk.

python benchmarks/serving/speed.py FOLDER    # trains the bundles there first, unless they exist
"""

import argparse
import json
import shutil
import statistics
import subprocess
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
import torch
from servers import post, rlrecsys_serve, running

import rlrecsys
from rlrecsys.bundle.storage import HISTORIES, save_bundle
from rlrecsys.inference.growth import with_items

USERS, TRAINED_ITEMS, LISTS_ANSWERED = 4000, 10_000, 3
RIVALS = Path(__file__).with_name("rivals.py")
SCRIPT = f"""
math.randomseed(tonumber(os.getenv("SEED")))
request = function()
  return wrk.format("POST", nil, nil, '{{"user":' .. math.random(0, {USERS - 1}) .. '}}')
end
done = function(run, latency)
  local e = run.errors
  print(string.format("[%f,%f,%f,%d]", 1e6 * run.requests / run.duration, latency:percentile(50) / 1000,
    latency:percentile(99) / 1000, e.status + e.timeout + e.read + e.write + e.connect))
end
"""


def catalogue(items):
    numbers = np.arange(items)
    price = np.random.default_rng(0).random(items)
    return pl.DataFrame({"item": numbers, "topic_id": numbers % 8, "price": price})


def bundle(folder, items):
    """A cascade DQN trained on a shop's log. A larger catalogue is added to it by metadata."""
    run = folder / str(items)
    if run.exists():
        return run
    if items == TRAINED_ITEMS:
        rlrecsys.simulate({"world": "shop", "items": items}, folder / "log.parquet", visits=USERS)
        catalogue(items).write_parquet(folder / "items.parquet")
        settings = {"agent.steps": 20_000, "agent.validations": 2, "user_model.updates": 150}
        settings |= {"simulator.judge_slates": 2000, "data.items": folder / "items.parquet"}
        rlrecsys.train(folder / "log.parquet", run, algo="cascade-dqn", settings=settings)
    else:
        trained = bundle(folder, TRAINED_ITEMS)
        grown = with_items(rlrecsys.load(trained), catalogue(items))
        save_bundle(run, grown.policy, grown.encoder, algo="cascade-dqn")
        shutil.copy(trained / HISTORIES, run)
    return run


def bare_call(run):
    policy, seconds = rlrecsys.load(run), []
    for user in range(100):
        begun = time.perf_counter()
        policy.recommend(users=[user], k=10)
        seconds.append(time.perf_counter() - begun)
    return 1000 * statistics.median(seconds)


def wrk(port, script, connections, seconds, seed):
    """Requests a second, median and p99 in ms, and failures."""
    post(port, "/recommend", {"user": 0})  # waits for what the last run left in the queue
    command = [shutil.which("wrk"), "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=30s", "-s", script]
    url, env = f"http://127.0.0.1:{port}/recommend", {"SEED": str(seed)}
    return json.loads(subprocess.check_output([*command, url], env=env).splitlines()[-1])


def measure(name, port, script, seconds):
    wrk(port, script, 64, 1, seed=9)  # warms up
    busy = np.array([wrk(port, script, 64, seconds, seed) for seed in range(3)])
    alone = np.array([wrk(port, script, 1, 1, seed) for seed in range(3)])
    rate = f"{busy[:, 0].mean():,.0f} ({busy[:, 0].min():,.0f} to {busy[:, 0].max():,.0f})"
    times = " | ".join(f"{ms:.1f}" for ms in (*busy[:, 1:3].mean(0), *alone[:, 1:3].mean(0)))
    print(f"| {name} | {rate} | {times} | {busy[:, 3].sum() + alone[:, 3].sum():.0f} |", flush=True)


def give_feedback(port):
    for first in list(range(0, USERS, 250)) * LISTS_ANSWERED:
        requests = [{"user": user} for user in range(first, first + 250)]
        replies = post(port, "/recommend/bulk", {"requests": requests})[1]["replies"]
        clicks = [{"impression": reply["impression"], "item": reply["items"][0]["item"]} for reply in replies]
        assert post(port, "/feedback/bulk", {"feedback": clicks})[0] == 200


def compare(run, scratch, seconds):
    script = scratch / "wrk.lua"
    script.write_text(SCRIPT)
    print(f"\n{run.name} items; the bare call takes {bare_call(run):.2f} ms\n")
    print("| Server | Requests/s, 64 connections | Median | p99 | Median, 1 connection | p99 | Failed |")
    with rlrecsys_serve(run, "--store", scratch / "store.sqlite") as (port, _):
        measure("`rlrecsys serve`", port, script, seconds)
        if run.name == str(TRAINED_ITEMS):
            give_feedback(port)
            measure(f"the same, with {LISTS_ANSWERED} clicked lists stored a user", port, script, seconds)
    rivals = {
        "FastAPI": ["fastapi"],
        "FastAPI, 2 workers": ["fastapi", "--workers=2"],
        "Default Serve": ["serve"],
    }
    for name, arguments in rivals.items():
        with running(RIVALS, *arguments, run) as (port, _):
            time.sleep(2)  # for a second worker
            measure(name, port, script, seconds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--items", type=int, nargs="+", default=[TRAINED_ITEMS, 1_000_000])
    parser.add_argument("--seconds", type=int, default=4, help="of each of three runs; 0 only trains")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    for run in [bundle(arguments.folder, items) for items in arguments.items]:
        with TemporaryDirectory(dir=arguments.folder) as scratch:
            if arguments.seconds:
                compare(run, Path(scratch), arguments.seconds)
