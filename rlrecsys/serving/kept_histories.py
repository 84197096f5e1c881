"""Users' histories, from a run's record and a store. A replica keeps them, and reads only what is new."""

from collections.abc import Collection, Mapping, Sequence
from operator import attrgetter
from threading import Lock
from typing import NamedTuple

import numpy as np
import polars as pl
from cachetools import LRUCache

from rlrecsys.data.encoder import LogEncoder
from rlrecsys.inference.histories import Histories, UserHistory, session_keys
from rlrecsys.inference.known_users import NOBODY
from rlrecsys.inference.recommender import Recommender
from rlrecsys.serving.store import clock
from rlrecsys.serving.store.feedback_store import REMEMBERED_REPORTS, Activity, Store, Version
from rlrecsys.serving.store.location import Watermark
from rlrecsys.serving.store.rows import context_columns, in_seconds, log_rows, unlearned
from rlrecsys.serving.store.site_store import Site, digest

KEPT_BYTES, BYTES_A_USER = 2**28, 2000
ALWAYS_READ = {"user", "item", "time", "impression", "position", "click"}
NO_REPORTS = Version(0, 0)


class User(NamedTuple):
    in_store: str
    on_record: str  # nobody, once they have been erased

    @classmethod
    def called(cls, name: str, site: Site) -> "User":
        return cls(name, NOBODY if site.erased and digest(name) in site.erased else name)


class Step(NamedTuple):
    """Of the store."""

    number: int
    session: str | None
    listed: bool


NO_STEP = Step(0, None, False)


class Kept(NamedTuple):
    history: UserHistory
    version: Version = NO_REPORTS
    last_step: int = 0  # of the store
    session: str | None = None  # of that step


class KeptHistories:
    """Each is checked against the store's version at every use, so every replica gives the same list."""

    def __init__(self, recommender: Recommender, learned: Watermark) -> None:
        self._recommender, self._learned, self._lock = recommender, learned, Lock()
        self._kept: LRUCache[User, Kept] = LRUCache(KEPT_BYTES, _size)

    def read(
        self, store: Store, users: Collection[User], versions: Mapping[str, Version]
    ) -> dict[User, Kept]:
        """As of these `versions`. It may wait for the store."""
        with self._lock:
            kept = {user: each for user in users if (each := self._kept.get(user))}
        wanted = {user: versions.get(user.in_store, NO_REPORTS) for user in users}
        if stale := {
            user: now for user, now in wanted.items() if user not in kept or kept[user].version != now
        }:
            fresh = self._advanced(store, stale, kept)
            fresh |= self._from_the_start(
                store, {user: now for user, now in stale.items() if user not in fresh}
            )
            kept |= fresh
            with self._lock:
                self._kept.update(fresh)
        return kept

    def clear(self) -> None:
        with self._lock:
            self._kept.clear()

    def _advanced(self, store: Store, stale: dict[User, Version], kept: dict[User, Kept]) -> dict[User, Kept]:
        """Those whose new reports only add steps to the visit under way. Others may change earlier steps."""
        encoder = self._recommender.encoder
        users = [user for user, now in stale.items() if user in kept and now.reports <= REMEMBERED_REPORTS]
        if encoder.baskets or not users:
            return {}
        activity = store.reports_between(
            {u.in_store: (kept[u].version.serial, stale[u].serial) for u in users}
        )
        steps = _steps_by_user(activity)

        def goes_on(user: User) -> bool:
            before, new = kept[user], steps.get(user.in_store, [])
            return before.version.reports + len(new) == stale[user].reports and all(
                step > max(before.last_step, self._learned.steps)
                and (listed or encoder.conventions.skips is False)  # or it may be credited to an earlier slot
                and (not before.last_step or session == before.session)
                for step, session, listed in new
            )

        if not (users := list(filter(goes_on, users))):
            return {}
        histories = Histories.joined(encoder, [kept[user].history for user in users])
        last = session_keys(pl.Series([kept[user].session for user in users], dtype=pl.String))
        # Rows are in order of their visits, so with two visits under way the last step need not come last.
        in_order = (histories.latest.sessions == last).numpy() | [not kept[user].last_step for user in users]
        advanced = self._followed(histories, activity, users, stale)
        return {user: advanced[user] for user, right in zip(users, in_order, strict=True) if right}

    def _from_the_start(self, store: Store, stale: dict[User, Version]) -> dict[User, Kept]:
        if not (users := list(stale)):
            return {}
        histories = self._recommender.recall(on_record := pl.Series([user.on_record for user in users]))
        if not (reported := {user.in_store: (0, now.serial) for user, now in stale.items() if now.reports}):
            return dict(zip(users, map(Kept, histories.split()), strict=True))
        strangers = np.array([user.in_store for user in users], object)[
            ~self._recommender.known.has(on_record)
        ]
        activity = unlearned(store.reports_between(reported), self._learned, list(strangers))
        return self._followed(histories, activity, users, stale)

    def _followed(
        self, histories: Histories, activity: Activity, users: Sequence[User], versions: dict[User, Version]
    ) -> dict[User, Kept]:
        rows, last = stored_rows(activity, histories.encoder), _steps_by_user(activity)
        parts = histories.followed_by(rows, pl.Series([user.in_store for user in users])).split()
        latest = [max(last.get(user.in_store, [NO_STEP]), key=attrgetter("number")) for user in users]
        return {
            user: Kept(part, versions[user], step.number, step.session)
            for user, part, step in zip(users, parts, latest, strict=True)
        }


def stored_rows(activity: Activity, encoder: LogEncoder) -> pl.DataFrame:
    """As `Histories.followed_by` takes them."""
    rows = in_seconds(log_rows(activity, encoder.first_position))
    rows = rows.with_columns(**context) if (context := context_columns(encoder)) else rows
    # Each column costs time to read, be it blank or not.
    return pl.DataFrame(
        [cells for cells in rows if cells.name in ALWAYS_READ or cells.null_count() < len(cells)]
    )


def supposed_clicks(user: str, items: Sequence[str]) -> pl.DataFrame:
    """The `stored_rows` that there would be, had the user just clicked these items outside a list."""
    times = (clock.now() + np.arange(-len(items), 0) * 1000) / 1e6
    return pl.DataFrame({"user": user, "item": items, "time": times, "click": True}).with_columns(
        impression=pl.lit(None, pl.String), position=pl.lit(None, pl.Int64)
    )


def _steps_by_user(activity: Activity) -> dict[str, list[Step]]:
    """That of each report."""
    sessions = dict(zip(activity.lists["serial"], activity.lists["session"], strict=True))
    steps: dict[str, list[Step]] = {}
    columns = (activity.feedback[name].to_list() for name in ("user", "step", "serial", "session"))
    for user, step, serial, session in zip(*columns, strict=True):
        step = serial if step is None else step  # a late report stands alone
        steps.setdefault(user, []).append(Step(step, sessions.get(step, session), step in sessions))
    return steps


def _size(kept: Kept) -> int:
    return BYTES_A_USER + sum(array.nbytes for array in kept.history.steps)
