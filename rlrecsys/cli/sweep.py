"""The `sweep` command."""

from typing import Annotated

from typer import Argument, Option

import rlrecsys
from rlrecsys.cli import options, printing
from rlrecsys.cli.progress import shown_progress


def sweep(
    config: Annotated[str, Argument(metavar="CONFIG.yaml", help="Such as tune_configs/quick.yaml.")],
    out: Annotated[str, Option(metavar="RUN", help="The folder or URI to write.")],
    address: options.Address = None,
    set_: options.Overrides = None,
    resume: options.Resume = False,
) -> None:
    """Search for the best method and settings with Ray Tune, and keep the best trial as a run."""
    with shown_progress() as progress:
        results = rlrecsys.sweep(
            config, out, address=address, settings=options.overrides(set_), resume=resume, progress=progress
        )
    printing.show_trials(results.trials)
    printing.show_run(results, out)
