"""A long job's progress, on standard error: bars on a terminal, and lines in a file or a pipe."""

import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from threading import Event, Thread

from rich.console import Console
from rich.progress import BarColumn, TaskID, TextColumn, TimeElapsedColumn
from rich.progress import Progress as Bars

from rlrecsys.core.progress import Progress

QUIET_SECONDS = 20


def shown_progress() -> AbstractContextManager[Progress]:
    errors = Console(stderr=True)
    return _bars(errors) if errors.is_terminal else _lines()


@contextmanager
def _bars(console: Console) -> Iterator[Progress]:
    name, note = TextColumn("{task.description}"), TextColumn("{task.fields[note]}", markup=False)
    stages: dict[str, TaskID] = {}
    with Bars(name, BarColumn(20), TimeElapsedColumn(), note, console=console, refresh_per_second=2) as bars:

        def report(stage: str, done: float, note: str) -> None:
            if stage not in stages:
                stages[stage] = bars.add_task(stage, total=1, note="")
            bars.update(stages[stage], completed=done, note=note)

        yield report


@contextmanager
def _lines() -> Iterator[Progress]:
    """One as each stage begins and ends, and one every so often from a thread, since some report nothing."""
    begun, over, stages, present = time.monotonic(), Event(), set(), "working"

    def write(line: str) -> None:
        sys.stderr.write(f"{time.monotonic() - begun:4.0f} s  {line}".rstrip() + "\n")

    def report(stage: str, done: float, note: str) -> None:
        nonlocal present
        line = f"{stage:20} {'done' if done >= 1 else f'{done:4.0%}'}  {note}"
        if done >= 1 or stage not in stages:
            write(line)
        stages.add(stage)
        present = "working" if done >= 1 else line

    def remind() -> None:
        while not over.wait(QUIET_SECONDS):
            write(present)

    Thread(target=remind, daemon=True).start()
    try:
        yield report
    finally:
        over.set()
