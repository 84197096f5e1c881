"""The `sweep` command."""

from typing import Annotated, Any

from rich import box
from rich.table import Table
from typer import Argument, Option

import rlrecsys
from rlrecsys.cli import options, printing

SHOWN = 20


def sweep(
    config: Annotated[str, Argument(metavar="CONFIG.yaml", help="Such as tune_configs/quick.yaml.")],
    out: Annotated[str, Option(metavar="RUN", help="The folder or URI to write.")],
    address: options.Address = None,
    set_: options.Overrides = None,
    resume: options.Resume = False,
) -> None:
    """Search for an agent's best settings with Ray Tune, and keep the best trial as a run."""
    with printing.progress_bars() as progress:
        results = rlrecsys.sweep(
            config, out, address=address, settings=options.overrides(set_), resume=resume, progress=progress
        )
    show_trials(results.trials)
    printing.show_results(results)
    print(f"\nWrote {out}. Its report is {out}/report.html.")


def show_trials(trials: list[dict[str, Any]]) -> None:
    columns = [name for name in next(iter(trials), {}) if name not in ("nodes", "error")]
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for trial in trials[:SHOWN]:
        table.add_row(*(_cell(trial[name]) for name in columns))
    printing.console.print(f"\nThe best of {len(trials)} trials, on validation", style="bold")
    printing.console.print(table)
    for trial in trials:
        if trial["error"]:
            printing.console.print(f"{trial['trial']} {trial['status']}: {trial['error']}", soft_wrap=True)


def _cell(value: Any) -> str:
    return "" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)
