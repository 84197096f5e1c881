"""Many users at once, as a run's site knows them: with their feedback, and without those who were erased."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import polars as pl

from rlrecsys.data.schema.vocabulary import extended
from rlrecsys.inference.histories import Histories, reported
from rlrecsys.inference.recommender import Recommender
from rlrecsys.serving.kept_histories import stored_rows
from rlrecsys.serving.models import Model
from rlrecsys.serving.store.feedback_store import Store
from rlrecsys.serving.store.membership import watermark_of
from rlrecsys.serving.store.rows import unlearned
from rlrecsys.serving.store.site_store import Site, digest

USERS_AT_ONCE = 10_000
NAME = pl.col("user").cast(pl.String)


@dataclass(frozen=True)
class Campaign:
    site: Site
    recommender: Recommender
    users: pl.Series
    histories: Histories

    @classmethod
    def read(
        cls, run: Path, location: str | Path | None, trained: Recommender, log: pl.DataFrame | None,
        users: pl.Series,
    ) -> Self:  # fmt: skip
        """A user's feedback follows their rows in `log`, or without any the run's record of them."""
        with Store(run, location) as store:
            site, learned = store.site(), watermark_of(store, run)
            if site.erased and len(users):
                users = users.filter([digest(name) not in site.erased for name in users.cast(pl.String)])
            recommender = Model(trained, learned, site.added).as_of(site)
            users, histories = recommender.histories(log, users)
            names, parts = users.cast(pl.String), []
            for first in range(0, len(names), USERS_AT_ONCE):
                versions = store.versions((some := names.slice(first, USERS_AT_ONCE)).to_list())[1]
                activity = store.reports_between({user: (0, each.serial) for user, each in versions.items()})
                strangers = some.filter(~trained.known.has(some)).to_list()
                parts.append(stored_rows(unlearned(activity, learned, strangers), recommender.encoder))
        if parts:
            histories = histories.followed_by(_past(log, pl.concat(parts, how="diagonal_relaxed")), names)
        return cls(site, recommender, users, histories)


def everyone(run: Path, location: str | Path | None, trained: Recommender) -> pl.Series:
    """Those on record, and then those who have given feedback under a name."""
    with Store(run, location) as store:
        named = pl.Series(store.reporting_users(), dtype=pl.String)
    return extended(
        trained.known.users,
        named.filter(~trained.known.has(named) & ~named.str.starts_with("anonymous ").to_numpy()),
    )


def _past(log: pl.DataFrame | None, rows: pl.DataFrame) -> pl.DataFrame:
    """The store's `rows` after each user's last in `log`, which may itself be an export."""
    if log is None or "time" not in log:
        return rows
    last = log.filter(reported(log)).group_by(NAME).agg(last=pl.col("time").max())
    later = (pl.col("time") > pl.col("last") + 5e-7).fill_null(True)
    return rows.join(last, on="user", how="left", maintain_order="left").filter(later).drop("last")
