"""Every route of `rlrecsys serve`, one request at a time. The server gets a copy of the run and the store."""

import http.client
import json
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import count, cycle, islice
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import psutil

from benchmarks.interfaces.commands import run, trained
from benchmarks.interfaces.sizes import RULES, SIZES, Figure
from benchmarks.serving.servers import ADMIN_KEY, rlrecsys_serve

SECONDS, BULK, LISTED = 0.4, 256, 100
ROWS_A_TESTED_LIST = 20
ITEMS = [f"sku-{number}" for number in range(LISTED)]
DIALOGUE = (
    "train log.parquet --items items.parquet --algo dialogue --set user_model.updates=25 "
    "--set agent.dialogues=256 --out dialogue"
)


def ask(port: int, route: str, body: object = None) -> bytes:
    method, path = route.split()[:2]
    connection, text = http.client.HTTPConnection("127.0.0.1", port), body and json.dumps(body)
    connection.request(method, path.rstrip(","), text, {"Authorization": f"Bearer {ADMIN_KEY}"})
    response = connection.getresponse()
    reply = response.read()
    connection.close()
    if response.status != 200:
        raise SystemExit(f"{route}: {response.status} {reply[:300]!r}")
    return reply


def seconds_for(port: int, route: str, body: object) -> float:
    began = time.perf_counter()
    ask(port, route, body)
    return time.perf_counter() - began


def repeated(users: list[str], impression: str) -> dict[str, Callable[[], object]]:
    """The body for each route. No report is sent twice, since a duplicate is not written."""
    reports = ({"user": f"new {number}", "item": ITEMS[0], "click": 1} for number in count())
    reads = ["/health", "/metrics", "/", "/docs", "/overview", "/visitors", "/trends", "/admin/status"]
    return dict.fromkeys((f"GET {path}" for path in reads), lambda: None) | {
        "POST /recommend, user": lambda: {"user": users[0]},
        "POST /recommend, history": lambda: {"history": ITEMS},
        "POST /recommend, rules": lambda: {"user": users[0], **RULES},
        "POST /recommend, after": lambda: {"user": users[0], "after": impression},
        "POST /recommend, explain": lambda: {"history": ITEMS[:10], "explain": True},
        "POST /recommend/bulk": lambda: {"requests": [{"user": user} for user in islice(cycle(users), BULK)]},
        "POST /similar": lambda: {"item": ITEMS[0]},
        "POST /feedback": lambda: next(reports),
        "POST /feedback/bulk": lambda: {"feedback": [next(reports) for _ in range(BULK)]},
        "POST /preview": lambda: {"user": users[0], "explain": True},
        "POST /search": lambda: {"text": "1"},
        "POST /titles": lambda: {"items": ITEMS},
        "POST /admin/block": lambda: {"items": ITEMS},
        "POST /admin/unblock": lambda: {"items": ITEMS},
    }


def changes(other_run: Path, user: str) -> dict[str, object]:
    """Each is sent once, in this order."""
    return {
        "POST /admin/split": {"run": str(other_run), "share": 0.5},
        "GET /admin/ab-test": None,
        "POST /admin/end-split": None,
        "POST /admin/swap": {"run": str(other_run)},
        "POST /admin/rollback": None,
        "POST /admin/rules": RULES,
        "POST /admin/items, known": {"items": [{"item": item, "price": 5} for item in ITEMS]},
        "POST /admin/items, new": {"items": [{"item": f"new {item}", "category": "kind1"} for item in ITEMS]},
        "POST /admin/remove": {"items": ITEMS[:10]},
        "POST /admin/erase": {"user": user},
    }


def serve_lists(port: int, users: int) -> None:
    """One to each of so many new users, half of whom click."""
    for first in range(0, users, BULK):
        requests = [{"user": f"tested {number}"} for number in range(first, first + BULK)]
        replies = json.loads(ask(port, "POST /recommend/bulk", {"requests": requests}))["replies"]
        clicks = [{"impression": each["impression"], "item": each["items"][0]["item"]} for each in replies]
        ask(port, "POST /feedback/bulk", {"feedback": clicks[::2]})


def typical(port: int, route: str, body: Callable[[], object]) -> Figure:
    seconds = [seconds_for(port, route, body())]
    while sum(seconds) < SECONDS:
        seconds.append(seconds_for(port, route, body()))
    return Figure(median(seconds))


def renamed(source: Path, copy: Path) -> Path:
    """The same model under another name, so that a server has to load it."""
    manifest = shutil.copytree(source, copy) / "bundle" / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"algo": "other"}))
    return copy


def tree_gb(process: psutil.Process) -> float:
    """With the pages that its processes share counted once."""
    total = 0
    for each in (process, *process.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):  # Ray ends its idle workers
            total += each.memory_full_info().pss
    return total / 2**30


def timed(folder: Path, wanted: Callable[[str], bool]) -> Iterator[tuple[str, Figure]]:
    if not wanted("routes"):
        return
    with TemporaryDirectory(dir=folder) as scratch:
        served = shutil.copytree(trained(folder), Path(scratch, "run"))
        shutil.copy(folder / "store.sqlite", served)
        other, began = renamed(folder / "run", Path(scratch, "other")), time.perf_counter()
        with rlrecsys_serve(served) as (port, server):
            yield "serve, until it answers", Figure(time.perf_counter() - began, gb=tree_gb(server))
            users = json.loads(ask(port, "GET /visitors"))
            impression = json.loads(ask(port, "POST /recommend", {"user": users[0]}))["impression"]
            for route, body in repeated(users, impression).items():
                yield route, typical(port, route, body)
            for route, change in changes(other, users[-1]).items():
                if route == "GET /admin/ab-test":
                    serve_lists(port, SIZES[folder.name].later_rows // ROWS_A_TESTED_LIST)
                yield route, Figure(seconds_for(port, route, change))
            if folder.name == "small":
                ask(port, "POST /admin/rules", {"filter": {}})
                if not (folder / "dialogue").exists():
                    run(DIALOGUE, folder)
                ask(
                    port,
                    "POST /admin/swap",
                    {"run": str(shutil.copytree(folder / "dialogue", Path(scratch, "talk")))},
                )
                yield "POST /dialogue", typical(port, "POST /dialogue", lambda: {"turns": []})
