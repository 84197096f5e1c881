"""The `compare` command."""

from typing import Annotated, Any

from typer import Option

import rlrecsys
from rlrecsys.cli import options, printing
from rlrecsys.cli.progress import shown_progress


@options.with_settings
def compare(
    settings: dict[str, Any],
    log: options.Log,
    out: Annotated[str, Option(metavar="RUN", help="The folder to write the winner to.")],
    algo: Annotated[
        list[str] | None, Option(metavar="A,B", help="The methods. By default, those that are quick to fit.")
    ] = None,
    task: Annotated[str | None, Option(help="slate, basket or chain. By default, slate.")] = None,
    k: Annotated[
        list[int] | None, Option("-k", help="The metrics' cutoff, 10 by default. It may be repeated.")
    ] = None,
    seed: options.Seed = 0,
) -> None:
    """Rank methods on one split of a log, and keep the winner as a run."""
    names = ",".join(algo) if algo else None
    with shown_progress() as progress:
        results = rlrecsys.compare(
            log,
            out,
            algo=names,
            task=task,
            cutoffs=k,
            seed=seed,
            settings=settings,
            progress=progress,
            understood=printing.show_summary,
        )
    printing.show_run(results, out)
