"""The Python calls, in one process. Prints their figures as JSON."""

import json
import resource
import sys
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

from benchmarks.interfaces.sizes import RULES, Figure

MANY, LISTED = 100, 100
SECONDS = 0.5


def once(call: Callable[[], object]) -> Figure:
    wall, cpu = time.perf_counter(), time.process_time()
    call()
    return Figure(time.perf_counter() - wall, time.process_time() - cpu)


def with_peak(figure: Figure) -> Figure:
    return figure._replace(gb=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20)


def median(call: Callable[[], object]) -> Figure:
    figures = [once(call)]
    while sum(figure.wall for figure in figures) < SECONDS:
        figures.append(once(call))
    return sorted(figures)[(len(figures) - 1) // 2]


def timed(folder: Path) -> dict[str, Figure]:
    loaded = []
    figures = {"import rlrecsys": once(lambda: import_module("rlrecsys"))}
    figures["from rlrecsys import load"] = with_peak(once(lambda: import_module("rlrecsys").load))
    import polars as pl

    from rlrecsys import evaluate, load

    figures["load"] = with_peak(once(lambda: loaded.append(load(folder / "run"))))
    recommend, everyone = loaded[0].recommend, loaded[0].known.users
    figures["the first call"] = with_peak(once(lambda: recommend(users=everyone[:1])))

    users, items = everyone[:MANY].to_list(), [f"sku-{number}" for number in range(LISTED)]
    rows = pl.scan_parquet(folder / "log.parquet").filter(pl.col("user").is_in(users)).collect()
    one = rows.filter("click").group_by("user").len().sort("len", "user")["user"][MANY // 2]
    own_rows = rows.filter(user=one)
    similar, results = loaded[0].similar, evaluate(folder / "run")
    figures["the first similar"] = with_peak(once(lambda: similar(items[:1])))
    calls = {
        "a known user": lambda: recommend(users=[one]),
        "a user's rows": lambda: recommend(own_rows),
        "candidates": lambda: recommend(users=[one], candidates=items),
        "rules": lambda: recommend(users=[one], **RULES),
        "explain": lambda: recommend(users=[one], explain=True),
        f"{MANY} known users": lambda: recommend(users=users),
        f"{MANY} users' rows": lambda: recommend(rows),
        "similar": lambda: similar(items[:1]),
        "results.table": lambda: results.table("ranking"),
    }
    return figures | {name: median(call) for name, call in calls.items()}


if __name__ == "__main__":
    print(json.dumps(timed(Path(sys.argv[1]))))
