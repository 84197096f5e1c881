"""Lists for many users at once, as a file. For a run that is served, they are what its site would show."""

import os
from collections.abc import Iterable, Mapping, Sequence
from itertools import starmap
from pathlib import Path
from typing import Any

import polars as pl

from rlrecsys.bundle.storage import load
from rlrecsys.core.errors import InputError
from rlrecsys.data.io.tables import Source
from rlrecsys.data.io.writing import check_destination, write_table
from rlrecsys.data.schema.vocabulary import Vocabulary, numbered
from rlrecsys.evaluation.seen import tables_of
from rlrecsys.inference.arguments import Time, history_groups, seconds, user_ids
from rlrecsys.inference.rules import Rules
from rlrecsys.serving.defaults import DEFAULT_FILE, LINK, STORE
from rlrecsys.workflows.cluster import scoring_at


def recommend(
    run: str | Path,
    log: Source | None = None,
    k: int = 10,
    out: str | Path | None = None,
    explain: bool = False,
    page: str | None = None,
    *,
    users: Iterable[str | int] | Source | None = None,
    similar: bool = False,
    store: str | Path | None = None,
    at: Time | None = None,
    filter: Mapping[str, Any] | None = None,
    max_per: Mapping[str, int] | None = None,
    boost: Sequence[Mapping[str, Any]] | None = None,
    pin: Sequence[Mapping[str, Any]] | None = None,
    offset: int = 0,
    address: str | None = None,
) -> pl.DataFrame:
    """Recommend as `Recommender.recommend` does, but follow the run's store, and write the lists to `out`.

    `users` may also be a table of ids. With `similar` there is a list for each item, as from
    `Recommender.similar`. `address` is a Ray cluster's.
    """
    if similar and (explain or any(each is not None for each in (log, users, at))):
        raise InputError(
            "similar: these lists are the same for everyone, so give no log, users, at or explain."
        )
    if out is not None:
        check_destination(
            out, *tables_of(run), *(each for each in (log, users) if isinstance(each, str | Path))
        )
    asked = Rules.text_of(filter=filter, max_per=max_per, boost=boost, pin=pin, offset=offset)
    recommender = load(run)
    users = [] if similar else users
    named = None if users is None else user_ids(recommender.encoder, users).unique(maintain_order=True)
    run, files = Path(run).expanduser(), (DEFAULT_FILE, LINK)
    served = store or os.environ.get(STORE) or any((run / name).exists() for name in files)
    if served:
        from rlrecsys.serving.campaigns import Campaign, everyone  # which takes a second to import
    if named is None and log is None:
        named = everyone(run, store, recommender) if served else recommender.known.users

    def lists(rows: pl.DataFrame | None, some: pl.Series) -> pl.DataFrame:
        if served:
            campaign = Campaign.read(run, store, recommender, rows, some)
            current, some, histories = campaign.recommender, campaign.users, campaign.histories
            rules = current.rules(*campaign.site.rules_for(current.page(page)), asked)
        else:
            current, (some, histories) = recommender, recommender.histories(rows, some)
            rules = current.rules(asked)
        if similar:
            return current.similar_lists(current.encoder.items, k, rules)
        return current.lists(some, current.on_page(histories.at(seconds(at)), page), k, rules, explain)

    with scoring_at(address):
        groups = history_groups(recommender.encoder, recommender.known, log, named)
        slates = _in_order(list(starmap(lists, groups)), named)
    if out is not None:
        write_table(slates, out)
    return slates


def _in_order(parts: list[pl.DataFrame], named: pl.Series | None) -> pl.DataFrame:
    """The users as they were `named`, or else by id."""
    if len(parts) == 1:
        return parts[0]
    lists = pl.concat(parts, how="vertical_relaxed")
    places = numbered(lists["user"])[0] if named is None else Vocabulary(named).numbers(lists["user"])
    return lists[places.argsort(kind="stable")]
