"""A run's folder: it is drafted out of sight, and appears whole."""

import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from rlrecsys.core.errors import InputError, RlrecsysError
from rlrecsys.core.location import Location
from rlrecsys.evaluation.report.page import render_report
from rlrecsys.evaluation.results import METRICS, Results

CONFIG, REPORT = "config.json", "report.html"
FREE_ON_RESUME = ("resources", "trials", "minutes", "parallel")
"""Settings that say where and for how long, rather than what."""


class Draft:
    """`folder` becomes the run. `scratch`, beside it, holds checkpoints and outlives an interruption."""

    def __init__(self, run: Location, temporary: Path) -> None:
        self.run, self.scratch = run, run.with_name(f".{run.name}.unfinished")
        workspace = Path(self.scratch.path) if run.on_disk else temporary
        self.folder, self.models = workspace / "run", workspace / "models"

    def begin(self, config: dict[str, Any]) -> None:
        (self.scratch / CONFIG).write(json.dumps(config, indent=2).encode())
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir()
        self.models.mkdir(exist_ok=True)
        if not self.run.on_disk:
            (self.scratch / "models").copy_files(Location.of(self.models))

    def keep_models(self) -> None:
        """Make the fitted user models outlive this process, so that a resumed agent meets the same ones."""
        if not self.run.on_disk:
            Location.of(self.models).copy_files(self.scratch / "models")

    def finish(self, config: dict[str, Any], results: Results) -> None:
        (self.folder / CONFIG).write_text(json.dumps(config, indent=2), "utf-8")
        (self.folder / METRICS).write_text(results.model_dump_json(indent=2), "utf-8")
        (self.folder / REPORT).write_text(render_report(results), "utf-8")

    def publish(self) -> None:
        if self.run.on_disk:
            self.folder.rename(self.run.path)
        else:  # objects cannot be renamed together, so the one that marks a finished run goes last
            folder = Location.of(self.folder)
            folder.copy_files(self.run, sorted(folder.files(), key=lambda name: name == METRICS))
        self.scratch.remove_folder()


@contextmanager
def drafting(
    out: str | Path,
    config: dict[str, Any],
    resume: bool,
    precious: Callable[[Location], bool] = lambda scratch: False,
) -> Iterator[Draft]:
    """Without `resume`, what an interrupted run left behind is dropped, unless it is `precious`."""
    run = Location.of(out)
    if "/" not in run.path.rstrip("/"):
        raise InputError(f"a run needs a folder of its own: name one below {run}.")
    with TemporaryDirectory(prefix="rlrecsys-") as temporary:
        draft = Draft(run, Path(temporary))
        with _writing(out):
            resumed = _take_over(draft, config, resume, precious)
            draft.begin(config)
        try:
            yield draft
        except RlrecsysError:
            if not resumed and not precious(draft.scratch):  # going on would only fail again
                draft.scratch.remove_folder()
            raise
        with _writing(out):
            draft.publish()


def is_finished(run: str | Path) -> bool:
    with _writing(run):
        return (Location.of(run) / METRICS).is_file()


def _take_over(
    draft: Draft, config: dict[str, Any], resume: bool, precious: Callable[[Location], bool]
) -> bool:
    """Make sure that nothing of the user's is overwritten, and say whether earlier work goes on."""
    run, begun_with = draft.run, draft.scratch / CONFIG
    resumed = resume and begun_with.is_file()
    half_uploaded = resumed and not run.on_disk
    occupied = any(Path(run.path).glob("*")) if run.on_disk else run.files()
    if (run.is_file() or occupied) and not half_uploaded:
        raise InputError(f"{run} already exists. Choose another --out, or remove it.")
    if resumed:
        before = json.loads(begun_with.read())
        if changed := [key for key in config if key not in FREE_ON_RESUME and config[key] != before.get(key)]:
            raise InputError(
                f"{run} was begun with other settings for {', '.join(changed)} (see {begun_with}). "
                "Repeat them, or drop --resume."
            )
    elif precious(draft.scratch):
        raise InputError(
            f"{run} was interrupted. Go on with --resume, or remove {draft.scratch} to start again."
        )
    else:
        draft.scratch.remove_folder()
    return resumed


@contextmanager
def _writing(out: str | Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write {out}: {(error.strerror or str(error)).rstrip('.')}.") from None
