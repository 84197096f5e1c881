"""A run's results as Polars frames."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from rlrecsys.evaluation.intervals import Estimate
from rlrecsys.evaluation.results import Comparison, Results

Row = Mapping[str, Any]


def frames_of(results: Results) -> dict[str, pl.DataFrame]:
    """By name, leaving out what the run does not have."""
    tables = {name: _compared(table) for name, table in results.comparisons.items()}
    tables["effects"] = [{"effect": name, "share": share} for name, share in results.effects.items()]
    tables["curve"] = [{"steps": steps, "score": score} for steps, score in results.curve]
    tables["trials"] = list(results.trials)
    if results.lists:
        tables["lists"] = [{"policy": name, **dict(row)} for name, row in results.lists.rows.items()]
    if results.off_policy:
        tables["off_policy"] = [
            {"measure": name, "estimate": answer.interval, "logged": answer.logged, "note": answer.note}
            for name, answer in results.off_policy.measures.items()
        ]
    for name, points in results.calibration or ():
        tables[f"calibration.{name}"] = [dict(point) for point in points]
    return {
        name: pl.DataFrame(map(_flat, rows), infer_schema_length=None, strict=False)
        for name, rows in tables.items()
        if rows
    }


def _compared(table: Comparison) -> list[Row]:
    no_gain = {table.baseline: Estimate(mean=0, low=0, high=0)}
    return [
        {"policy": name, **row} | ({"gain": (table.gains | no_gain)[name]} if table.gains else {})
        for name, row in table.rows.items()
    ]


def _flat(row: Row) -> dict[str, Any]:
    """An estimate becomes three columns: its mean, and the ends of its interval."""
    cells: dict[str, Any] = {}
    for name, value in row.items():
        if isinstance(value, Estimate):
            cells |= {name: value.mean, f"{name} low": value.low, f"{name} high": value.high}
        else:
            cells[name] = value
    return cells
