"""A finished run, logged to MLflow."""

import json
import re
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from rlrecsys.core.errors import InputError
from rlrecsys.core.location import Location
from rlrecsys.evaluation.advice import advise
from rlrecsys.evaluation.report.page import render_report
from rlrecsys.evaluation.results import METRICS, Results, read_results
from rlrecsys.workflows.runs import CONFIG, REPORT


def track(run: str | Path, experiment: str | None = None) -> str:
    """Log the run to MLflow's active run, or else to a new one in `experiment`, and return that run's id."""
    results = read_results(run)
    try:
        import mlflow
    except ImportError:
        raise InputError("MLflow is not installed. Run `pip install 'rlrecsys[mlflow]'`.") from None
    active = mlflow.active_run()
    try:
        if experiment is not None and active is None:
            mlflow.set_experiment(experiment)
        with nullcontext(active) if active else mlflow.start_run(run_name=Path(run).name) as tracked:
            mlflow.log_params(dict(_flattened(json.loads((Location.of(run) / CONFIG).read()))))
            mlflow.set_tags({"policy": results.algo, "advice": advise(results).action})
            mlflow.log_metrics(dict(_flattened(_figures(results))))
            for steps, score in results.curve:
                mlflow.log_metric("validation", score, step=steps)
            mlflow.log_text(results.model_dump_json(indent=2), METRICS)
            mlflow.log_text(render_report(results), REPORT)
    except mlflow.MlflowException as error:
        raise InputError(f"MLflow did not take the run: {error.message}") from None
    return str(tracked.info.run_id)


def _figures(results: Results) -> dict[str, Any]:
    figures: dict[str, Any] = {
        name: {policy: {key: each.mean for key, each in row.items()} for policy, row in table.rows.items()}
        for name, table in results.comparisons.items()
    }
    return figures | {"gain": results.gain and results.gain.model_dump(exclude={"evidence"})}


def _flattened(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Under dotted names, in the few characters that MLflow allows."""
    for name, value in values.items():
        key = prefix + re.sub(r"[^\w-]+", "_", name.replace("@", "_at_"))
        if isinstance(value, dict):
            yield from _flattened(value, f"{key}.")
        elif value is not None:
            yield key, value
