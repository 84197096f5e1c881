"""A run's results, or how it does on a later log, alone or against a rival."""

from pathlib import Path
from typing import TYPE_CHECKING, get_args

from rlrecsys.core.errors import InputError
from rlrecsys.core.settings import unknown
from rlrecsys.evaluation.off_policy.answers import Criterion
from rlrecsys.evaluation.results import Results, read_results
from rlrecsys.workflows.cluster import scoring_at

if TYPE_CHECKING:
    from rlrecsys.data.io.tables import Source


def evaluate(
    run: str | Path,
    log: "Source | None" = None,
    against: str | Path | None = None,
    *,
    by: Criterion = "visit",
    estimate_propensities: bool = False,
    report: str | Path | None = None,
    address: str | None = None,
) -> Results:
    """Return what `train` measured, or with `log`, score the run on the rows that it has not seen.

    `against` is another run or "logging". The result's `gate` then says whether this run earns more,
    `by` visit or by impression. `report` names an HTML file to write.
    """
    results = read_results(run)
    if by not in get_args(Criterion):
        raise InputError(f"--by: {unknown('measure', by, get_args(Criterion))}")
    if log is None:
        if against is not None or estimate_propensities:
            raise InputError(
                "--against and --estimate-propensities need --log, with rows later than training's."
            )
    else:
        from rlrecsys.evaluation.later_results import later_results  # torch takes seconds to import

        with scoring_at(address):
            results = later_results(run, results.algo, log, against, by, estimate_propensities)
    if report is not None:
        from rlrecsys.evaluation.report.page import write_report

        write_report(results, Path(report))
    return results
