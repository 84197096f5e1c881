"""A run's folder: it is drafted out of sight, and appears whole."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from rlrecsys.core.errors import InputError, RlrecsysError
from rlrecsys.evaluation.report import render_report
from rlrecsys.evaluation.results import Results

CONFIG, METRICS, REPORT = "config.json", "metrics.json", "report.html"


class Draft:
    """`folder` becomes the run. `scratch` holds checkpoints, and outlives an interruption."""

    def __init__(self, run: Path) -> None:
        self.scratch = run.with_name(f".{run.name}.unfinished")
        self.folder = self.scratch / "run"

    def finish(self, config: dict[str, Any], results: Results) -> None:
        (self.folder / CONFIG).write_text(json.dumps(config, indent=2), "utf-8")
        (self.folder / METRICS).write_text(results.model_dump_json(indent=2), "utf-8")
        (self.folder / REPORT).write_text(render_report(results), "utf-8")


@contextmanager
def drafting(out: str | Path, config: dict[str, Any], resume: bool) -> Iterator[Draft]:
    """Without `resume`, what an interrupted run left behind is dropped."""
    run = Path(out).resolve()
    if run.exists() and (run.is_file() or any(run.iterdir())):
        raise InputError(f"{out} already exists. Choose another --out, or remove it.")
    draft = Draft(run)
    begun_with = draft.scratch / CONFIG
    if not resume:
        shutil.rmtree(draft.scratch, ignore_errors=True)
    elif begun_with.exists() and json.loads(begun_with.read_bytes()) != config:
        raise InputError(
            f"{out} was begun with other settings (see {begun_with}). Repeat them, or drop --resume."
        )
    resumed = begun_with.exists()
    try:
        shutil.rmtree(draft.folder, ignore_errors=True)
        draft.folder.mkdir(parents=True)
        begun_with.write_text(json.dumps(config, indent=2), "utf-8")
    except OSError as error:
        raise InputError(f"cannot write {out}: {error.strerror}.") from None
    try:
        yield draft
    except RlrecsysError:
        if not resumed:  # going on would only fail again
            shutil.rmtree(draft.scratch)
        raise
    draft.folder.rename(run)
    shutil.rmtree(draft.scratch)


def read_results(run: str | Path) -> Results:
    try:
        return Results.model_validate_json((Path(run) / METRICS).read_bytes())
    except (OSError, ValidationError):
        raise InputError(f"{run} is not a finished run: it has no readable {METRICS}.") from None
