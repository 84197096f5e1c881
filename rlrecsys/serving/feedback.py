"""Checking feedback against the lists that it is about, and storing it once."""

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl
from pydantic_core import from_json

from rlrecsys.data.schema.objective import Events, Objective
from rlrecsys.serving.http.messages import Feedback, FieldError, as_text
from rlrecsys.serving.store.feedback_store import Store, digest, now
from rlrecsys.serving.store.rows import MINUTE

REPEAT_WINDOW = 10 * MINUTE
"""Outside a list, the same thing can happen twice. Without an `id`, only a prompt repeat is a duplicate."""

FACTS = {"impression": pl.String, "item": pl.String, "event": pl.String} | dict.fromkeys(
    ("click", "dwell", "rating", "reward"), pl.Float64
)


def receive(store: Store, objective: Objective, reports: Sequence[Feedback]) -> list[bool | FieldError]:
    """For each report, why it is refused, or whether it was a duplicate. All but the refused are durable."""
    lists, moment = store.lists({report.impression for report in reports if report.impression}), now()
    facts = [_facts(report) for report in reports]
    outcomes: list[bool | FieldError] = [True] * len(reports)
    records, places, lately = {}, {}, {}
    for place, (report, click) in enumerate(zip(reports, _clicks(facts, objective), strict=True)):
        try:
            user = _user(report, lists)
        except FieldError as error:
            outcomes[place] = error
            continue
        record = facts[place] | {"user": user, "click": click, "session": as_text(report.session)}
        key, earlier = _digests(report, record, moment)
        if key not in records:
            records[key], places[key] = record | {"digest": key, "time": moment + place}, place
            if earlier:
                lately[earlier] = key
    for earlier in store.has_feedback(list(lately)) if lately else ():
        del records[lately[earlier]]
    for key in store.add_feedback(list(records.values())) if records else ():
        outcomes[places[key]] = False
    return outcomes


def _facts(report: Feedback) -> dict[str, Any]:
    event = (report.event or "").strip().lower() or None
    facts = report.model_dump(include=set(FACTS)) | {"item": as_text(report.item), "event": event}
    if report.click is not None:
        return facts | {"click": float(report.click)}
    if event is None and (report.dwell, report.rating, report.reward) == (None, None, None):
        return facts | {"click": float(report.item is not None)}
    return facts


def _clicks(facts: list[dict[str, Any]], objective: Objective) -> list[bool]:
    """Where a report leaves `click` out, the rule for logs decides."""
    table = pl.DataFrame(facts, FACTS)
    return objective.clicks(table, Events(table)).tolist()


def _user(report: Feedback, lists: Mapping[str, Any]) -> str:
    if report.impression is None:
        return str(report.user)
    if (shown := lists.get(report.impression)) is None:
        raise FieldError("no list has this id", "impression", status=404)
    if report.item is not None and str(report.item) not in from_json(shown.items):
        raise FieldError("was not in this list; give 'user' in place of 'impression'", "item")
    return shown.user


def _digests(report: Feedback, record: dict[str, Any], moment: int) -> tuple[str, str | None]:
    """The report's key, and where that depends on the time, the key that it had in the window before."""
    if report.id is not None:
        return digest(record["user"], str(report.id)), None
    facts = [record[name] for name in ("user", *FACTS)]
    if report.impression is not None:
        return digest(*facts), None
    window = moment // REPEAT_WINDOW
    return digest(*facts, window), digest(*facts, window - 1)
