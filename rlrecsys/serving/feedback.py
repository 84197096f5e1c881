"""Checking feedback against the lists that it is about, and storing it once."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl
from pydantic_core import from_json

from rlrecsys.data.schema.events import Events
from rlrecsys.data.schema.objective import Objective
from rlrecsys.serving.http.messages import Feedback, FieldError, as_text, store_name
from rlrecsys.serving.store.clock import MINUTE, now
from rlrecsys.serving.store.feedback_store import Intake, Record, Store
from rlrecsys.serving.store.site_store import digest

REPEAT_WINDOW = 10 * MINUTE
"""Outside a list, the same thing can happen twice. Without an `id`, only a prompt repeat is a duplicate."""

FACTS = {"impression": pl.String, "item": pl.String, "event": pl.String} | dict.fromkeys(
    ("click", "dwell", "rating", "reward"), pl.Float64
)


def receive(store: Store, objective: Objective, reports: Sequence[Feedback]) -> list[bool | FieldError]:
    """For each report, why it is refused, or whether it was a duplicate. All but the refused are durable."""
    facts, moment = [_facts(report) for report in reports], now()
    clicks, records = _clicks(facts, objective), {}
    outcomes: list[bool | FieldError] = [True] * len(reports)
    with store.intake(len(reports)) as intake:
        lists = intake.lists({report.impression for report in reports if report.impression})
        for place, (report, told, click) in enumerate(zip(reports, facts, clicks, strict=True)):
            try:
                shown = _list_of(report, lists)
            except FieldError as error:
                outcomes[place] = error
                continue
            serial = intake.first_serial + place
            records[place] = told | {
                "user": shown.user if shown else store_name(report.user, report.session),
                "session": as_text(report.session),
                "time": moment + place,
                "click": click,
                "retracts": report.click == 0 and not click and report.item is not None,
                "serial": serial,
                "step": shown.serial if shown else serial,
            }
        new = _without_repeats(intake, reports, records)
        intake.add(list(new.values()))
    return [False if place in new else outcome for place, outcome in enumerate(outcomes)]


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


def _list_of(report: Feedback, lists: Mapping[str, Any]) -> Any:
    if report.impression is None:
        return None
    if (shown := lists.get(report.impression)) is None:
        raise FieldError("no list has this id", "impression", status=404)
    if report.item is not None and str(report.item) not in from_json(shown.items):
        raise FieldError("was not in this list; give 'user' in place of 'impression'", "item")
    return shown


def _without_repeats(
    intake: Intake, reports: Sequence[Feedback], records: Mapping[int, dict[str, Any]]
) -> dict[int, Record]:
    """The new `records`, each with its digest. Liking, unliking and liking again repeats nothing."""
    keys = {place: _digests(reports[place], record) for place, record in records.items()}
    stored = intake.stored({key for each in keys.values() for key in each})
    revocable = {place for place in records if _is_revocable(reports[place])}
    standing: dict[tuple[Any, ...], dict[str, Any]] = defaultdict(dict)
    for earlier in intake.reports_on({records[p]["step"] for p in revocable if keys[p][0] in stored}):
        standing[_subject(earlier)] |= _opinion(earlier)
    new: dict[int, Record] = {}
    for place, record in records.items():
        key, said = keys[place][0], standing[_subject(record)]
        if not stored.isdisjoint(keys[place]):
            if place not in revocable or _opinion(record).items() <= said.items():
                continue
            key = digest(key, record["serial"])
        stored.add(key)
        said |= _opinion(record)
        new[place] = record | {"digest": key}
    return new


def _is_revocable(report: Feedback) -> bool:
    """Rewards add up and dwell times grow, so with either a second copy can only be a retry."""
    return report.impression is not None and (report.id, report.reward, report.dwell) == (None, None, None)


def _subject(record: Record) -> tuple[Any, ...]:
    return record["step"], record["item"], record["event"] or "click"


def _opinion(record: Record) -> dict[str, Any]:
    click = record["click"] if record["click"] or record["retracts"] else None
    return {
        name: value for name, value in [("click", click), ("rating", record["rating"])] if value is not None
    }


def _digests(report: Feedback, record: Record) -> list[str]:
    """The report's key, and where that depends on the time, the key that it had in the window before."""
    if report.id is not None:
        return [digest(record["user"], str(report.id))]
    facts = [record[name] for name in ("user", *FACTS)]
    if report.impression is not None:
        return [digest(*facts)]
    window = record["time"] // REPEAT_WINDOW
    return [digest(*facts, window), digest(*facts, window - 1)]
