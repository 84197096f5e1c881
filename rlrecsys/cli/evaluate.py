"""The `evaluate` command, whose exit status is the gate's verdict, and `track`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

import rlrecsys
from rlrecsys.cli import options, printing
from rlrecsys.cli.progress import shown_progress

STATUS = {"better": 0, "worse": 3, "cannot tell": 4}
"""1 is an error, and 2 a mistake in the command line."""


def evaluate(
    run: options.RunToRead,
    log: Annotated[str | None, Option(help="Score on this log's rows that training did not see.")] = None,
    against: Annotated[
        str | None,
        Option(
            metavar="RUN_OR_logging", help="Exit with 0 if better than this, 3 if worse, 4 if it cannot tell."
        ),
    ] = None,
    by: Annotated[str, Option(help="The reward that --against compares: visit or impression.")] = "visit",
    estimate_propensities: Annotated[
        bool,
        Option("--estimate-propensities", help="Where the log has none, use each item's share of its slot."),
    ] = False,
    report: Annotated[Path | None, Option(metavar="FILE", help="Also write the findings as a page.")] = None,
    as_json: options.AsJson = False,
    address: options.Address = None,
) -> None:
    """Show how a run does beside its baselines, and whether it beats what you have."""
    given: dict[str, Any] = {"by": by, "estimate_propensities": estimate_propensities, "address": address}
    with shown_progress():
        results = rlrecsys.evaluate(run, log, against, report=report, **given)
    if as_json:
        print(results.model_dump_json(indent=2))
    else:
        printing.show_results(results)
    if against is not None and results.gate is not None:
        raise Exit(STATUS[results.gate.verdict])


def track(
    run: options.RunToRead,
    experiment: Annotated[str | None, Option(help="By default, the one that MLflow is set to use.")] = None,
) -> None:
    """Log a run's settings, figures and report to MLflow."""
    print(f"Logged {run} as the MLflow run {rlrecsys.track(run, experiment)}.")
