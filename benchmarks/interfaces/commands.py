"""Each command in a new process, imports and all."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

from benchmarks.interfaces.sizes import SIZES, Figure

ROOT = Path(__file__).parents[2]
MODEL = "--set user_model.updates=50 --set simulator.judge_slates=1000"
AGENT = "--set agent.steps=4096 --set agent.validations=1"
"""Fitting costs what its budget allows, whatever the input. Small budgets leave the work that grows."""
TRAIN = f"train log.parquet --items items.parquet --algo ltv {MODEL} {AGENT} --out run"

ON_EVERY_SIZE = {
    "inspect": "inspect log.parquet --items items.parquet",
    "train": TRAIN,
    "compare": f"compare log.parquet --algo sequential-rules {MODEL} --out {{out}}/run",
    "evaluate": "evaluate run",
    "evaluate --log": "evaluate run --log later.parquet",
    "recommend": "recommend run later.parquet --out {out}/slates.parquet",
    "recommend --users": "recommend run --users users.parquet --store store.sqlite --out {out}/lists.csv",
    "recommend --similar": "recommend run --similar --out {out}/similar.parquet",
    "track": "track run",
    "export": "export run --store store.sqlite --out {out}/served.parquet",
    "retrain": "retrain run --log later.parquet --out {out}/run",
}
WHOLE = {"sweep": f"sweep {ROOT}/tune_configs/quick.yaml --out {{out}}/run", "demo": "demo"}
"""These bring their own small input."""
COMMANDS = [*(name for name in ON_EVERY_SIZE if " " not in name), "simulate", "serve", *WHOLE]
ROWS_A_VISIT = 17
"""About as many as `simulate` writes."""


def run(arguments: str, folder: Path) -> Figure:
    """Ray's own processes are not waited for, so neither their CPU time nor their memory is counted."""
    with TemporaryDirectory(dir=folder) as out, TemporaryFile("w+") as printed:
        command = [sys.executable, "-m", "rlrecsys", *(word.format(out=out) for word in arguments.split())]
        mlflow = {"MLFLOW_TRACKING_URI": f"sqlite:///{folder}/mlflow.db", "MLFLOW_DISABLE_TELEMETRY": "true"}
        began = time.perf_counter()
        process = subprocess.Popen(
            command, cwd=folder, env=os.environ | mlflow, stdout=printed, stderr=printed
        )
        _, process.returncode, usage = os.wait4(process.pid, 0)
        if process.returncode:
            printed.seek(0)
            raise SystemExit(f"rlrecsys {arguments} failed in {folder}:\n{printed.read()}")
        return Figure(time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 2**20)


def trained(folder: Path) -> Path:
    if not (folder / "run").exists():
        run(TRAIN, folder)
    return folder / "run"


def timed(folder: Path, wanted: Callable[[str], bool]) -> Iterator[tuple[str, Figure]]:
    for name, arguments in ON_EVERY_SIZE.items():
        if wanted(name):
            if name == "train":
                shutil.rmtree(folder / "run", ignore_errors=True)
            elif name not in ("inspect", "compare"):
                trained(folder)
            yield name, run(arguments, folder)
    if wanted("simulate") and not folder.name.endswith("items"):
        visits = SIZES[folder.name].rows // ROWS_A_VISIT
        yield "simulate", run(f"simulate --visits {visits} --out {{out}}/log.parquet", folder)
    if folder.name != "small":
        return
    for name in filter(wanted, WHOLE):
        yield name, run(WHOLE[name], folder)._replace(cpu=None)
    if wanted("--help"):
        yield "--help", sorted(run("--help", folder) for _ in range(5))[2]._replace(gb=None)
        yield "--version", run("--version", folder)._replace(gb=None)
        yield "COMMAND --help", max(run(f"{name} --help", folder) for name in COMMANDS)._replace(gb=None)
