"""The report's charts, as Plotly's JSON. Building them as plain data spares a run Plotly's start-up."""

from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

from rlrecsys.evaluation.intervals import Estimate
from rlrecsys.evaluation.results import Calibration, Comparison, Results

Figure = dict[str, Any]
OWN, OTHER, INK = "#1f5fd0", "#9aa5b5", "#1c2330"


def policy_bars(table: Comparison, own: str) -> Figure:
    """Of a metric in which more is better."""
    metric = table.metrics[0]
    values = {name: row[metric] for name, row in table.rows.items()}
    colours = [OWN if name == own else OTHER for name in values]
    bars = _across(values) | {"type": "bar", "orientation": "h", "marker": {"color": colours}}
    return _figure([bars], {"title": _title(metric)}, _categories(), height=70 + 28 * len(values))


def learning_curve(results: Results) -> Figure:
    table = results.comparisons.get("visits") or results.comparisons.get("ranking")
    steps, scores = zip(*results.curve, strict=True)
    baselines = results.curve_baselines
    if table and not baselines:
        baselines = {f"{table.baseline}, on test": table.rows[table.baseline][table.metrics[0]].mean}
    traces = [_solid("agent", steps, scores)]
    traces += [_dashed(name, steps, [score] * len(steps)) for name, score in baselines.items()]
    up = table.metrics[0] if table else "score"
    return _figure(traces, {"title": _title("slates trained on")}, {"title": _title(up)})


def calibration_charts(calibration: Calibration) -> dict[str, Figure]:
    """By heading."""
    clicks, lengths, returns = calibration.clicks, calibration.visit_length, calibration.returns
    curves: dict[str, tuple[Sequence[Any], str, str, str]] = {
        "Clicks": (clicks, "predicted", "predicted chance of a click", "share clicked"),
        "Visit length": (lengths, "steps", "lists seen", "visits that go on"),
        "Coming back": (returns, "days", "within so many days", "visits followed by another"),
    }
    charts = {}
    for heading, (points, field, across, up) in curves.items():
        if xs := [getattr(point, field) for point in points]:
            observed = _solid("observed", xs, [point.observed for point in points])
            predicted = _dashed("predicted", xs, [point.predicted for point in points])
            shares = {"tickformat": "~%", "hoverformat": ".1%", "rangemode": "tozero"}
            x_axis = {"title": _title(across)} | (shares if field == "predicted" else {})
            charts[heading] = _figure([observed, predicted], x_axis, {"title": _title(up)} | shares)
    return charts


def _solid(name: str, xs: Sequence[float], ys: Sequence[float | Estimate]) -> dict[str, Any]:
    estimates = [y if isinstance(y, Estimate) else Estimate(mean=y, low=None, high=None) for y in ys]
    line = {"name": name, "x": xs, "y": [y.mean for y in estimates], "mode": "lines+markers"}
    return line | {"line": {"color": OWN}, "error_y": _errors(estimates, OWN)}


def _dashed(name: str, xs: Sequence[float], ys: Sequence[float]) -> dict[str, Any]:
    return {"name": escape(name), "x": xs, "y": ys, "mode": "lines", "line": {"color": INK, "dash": "dash"}}


def _across(values: Mapping[str, Estimate]) -> dict[str, Any]:
    names, estimates = [f"{escape(name)} " for name in values], list(values.values())  # Plotly reads markup
    return {"y": names, "x": [each.mean for each in estimates], "error_x": _errors(estimates, INK)}


def _errors(estimates: Sequence[Estimate], colour: str) -> dict[str, Any]:
    above = [None if each.high is None else each.high - each.mean for each in estimates]
    below = [None if each.low is None else each.mean - each.low for each in estimates]
    return {"array": above, "arrayminus": below, "color": colour, "thickness": 1.2, "width": 3}


def _title(text: str) -> dict[str, Any]:
    return {"text": escape(text), "standoff": 8}


def _categories() -> dict[str, Any]:
    return {"type": "category", "autorange": "reversed"}


def _figure(traces: list[dict], x_axis: dict, y_axis: dict, height: int = 270) -> Figure:
    fixed = {"automargin": True, "fixedrange": True}  # so that a finger scrolls the page
    layout = {
        "height": height,
        "margin": {"l": 10, "r": 10, "t": 10, "b": 10},
        "font": {"family": "system-ui, sans-serif", "color": INK},
        "legend": {"orientation": "h", "y": 1, "yanchor": "bottom"},
        "xaxis": fixed | x_axis,
        "yaxis": fixed | y_axis,
    }
    return {"data": traces, "layout": layout, "config": {"displayModeBar": False, "responsive": True}}
