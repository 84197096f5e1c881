"""A run's folder: it is drafted out of sight, and appears whole."""

import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from filelock import FileLock, Timeout

from rlrecsys.core.errors import InputError, RlrecsysError
from rlrecsys.core.files import lack_of_room
from rlrecsys.core.location import Location
from rlrecsys.evaluation.report.page import render_report
from rlrecsys.evaluation.results import METRICS, Results
from rlrecsys.serving.defaults import DEFAULT_FILE, LINK

CONFIG, REPORT, ROWS = "config.json", "report.html", "rows.hash"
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
        if (self.models / ROWS).exists():
            shutil.copy(self.models / ROWS, self.folder)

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
    with _alone_at(run), TemporaryDirectory(prefix="rlrecsys-") as temporary:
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
        except Exception as error:
            if reason := lack_of_room(error):
                raise InputError(f"cannot write {out}: {reason}. Make room, and try again.") from None
            raise
        with _writing(out):
            draft.publish()


def read_config(path: Location) -> dict[str, Any]:
    """The settings that a run or a draft was begun with. A run may have been shipped without them."""
    if not path.is_file():
        return {}
    try:
        return dict(json.loads(path.read()))
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"{path}: damaged ({error}). Copy the run again, or train again.") from None


def check_same_settings(run: Location, record: Location, config: dict[str, Any]) -> None:
    before = read_config(record)
    if changed := [key for key in config if key not in FREE_ON_RESUME and config[key] != before.get(key)]:
        raise InputError(
            f"{run} was begun with other settings for {', '.join(changed)} (see {record}). "
            "Repeat them, or drop --resume."
        )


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
        served = any((run / name).is_file() for name in (DEFAULT_FILE, LINK))
        advice = ": a site's feedback depends on it." if served else ", or remove it."
        raise InputError(f"{run} already exists. Choose another --out{advice}")
    if resumed:
        check_same_settings(run, begun_with, config)
    elif precious(draft.scratch):
        raise InputError(
            f"{run} was interrupted. Go on with --resume, or remove {draft.scratch} to start again."
        )
    else:
        draft.scratch.remove_folder()
    return resumed


@contextmanager
def _alone_at(run: Location) -> Iterator[None]:
    """Two processes that drafted one run would mix their models. Object storage has no locks."""
    if not run.on_disk:
        yield
        return
    lock = FileLock(path := Path(run.with_name(f".{run.name}.lock").path))
    with _writing(str(run)):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            lock.acquire(blocking=False)
        except Timeout:
            raise InputError(
                f"another process is writing {run}. Wait for it, or choose another --out."
            ) from None
    try:
        yield
    finally:
        path.unlink(missing_ok=True)
        lock.release()


@contextmanager
def _writing(out: str | Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write {out}: {(error.strerror or str(error)).rstrip('.')}.") from None
