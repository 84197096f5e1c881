"""Lists for many users at once, as a file. For a run that is served, they are what its site would show."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from rlrecsys.bundle.storage import load
from rlrecsys.core.errors import InputError
from rlrecsys.data.io.tables import Source
from rlrecsys.data.io.writing import check_destination, write_table
from rlrecsys.evaluation.seen import tables_of
from rlrecsys.inference.arguments import Time, history_rows, seconds, user_ids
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
    layers = [Rules.text_of(filter=filter, max_per=max_per, boost=boost, pin=pin, offset=offset)]
    recommender = load(run)
    rows = None if log is None else history_rows(recommender.encoder, log)
    users = [] if similar else users
    named = None if users is None else user_ids(recommender.encoder, users)
    if (
        store
        or os.environ.get(STORE)
        or any(Path(run, name).expanduser().exists() for name in (DEFAULT_FILE, LINK))
    ):
        from rlrecsys.serving.campaigns import Campaign  # which takes a second to import

        campaign = Campaign.read(Path(run).expanduser(), store, recommender, rows, named)
        recommender, named, histories = campaign.recommender, campaign.users, campaign.histories
        layers[:0] = campaign.site.rules_for(recommender.page(page))
    else:
        named, histories = recommender.histories(rows, named)
    rules = recommender.rules(*layers)
    with scoring_at(address):
        if similar:
            slates = recommender.similar_lists(recommender.encoder.items, k, rules)
        else:
            slates = recommender.lists(
                named, recommender.on_page(histories.at(seconds(at)), page), k, rules, explain
            )
    if out is not None:
        write_table(slates, out)
    return slates
