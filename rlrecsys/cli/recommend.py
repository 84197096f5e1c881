"""The command that writes lists for many users at once."""

import json
from typing import Annotated, Any

from typer import Argument, Option

import rlrecsys
from rlrecsys.cli import options
from rlrecsys.cli.progress import shown_progress
from rlrecsys.cli.serve import Store
from rlrecsys.core.errors import InputError


def _rule(example: str, *names: str) -> Any:
    return Option(*names, metavar="JSON", help=f"Such as '{example}'.", rich_help_panel="Rules")


def recommend(
    run: options.RunToRead,
    out: options.OutFile,
    log: Annotated[
        str | None, Argument(help="The users' rows. By default, the run's record of them.")
    ] = None,
    users: Annotated[str | None, Option(metavar="FILE", help="Only the users in this table.")] = None,
    k: Annotated[int, Option("-k", help="Items for each user.")] = 10,
    explain: Annotated[bool, Option("--explain", help="Add the reasons for each item.")] = False,
    similar: Annotated[bool, Option("--similar", help="Write each item's similar items instead.")] = False,
    page: Annotated[
        str | None, Option(help="Its stored rules hold. For a chain, by default the entrance.")
    ] = None,
    at: Annotated[str | None, Option(metavar="TIME", help="When the lists are shown.")] = None,
    store: Store = None,
    filter_: Annotated[str | None, _rule('{"price": {"lte": 20}}', "--filter")] = None,
    max_per: Annotated[str | None, _rule('{"brand": 2}')] = None,
    boost: Annotated[str | None, _rule('[{"filter": {"brand": "acme"}, "weight": 2}]')] = None,
    pin: Annotated[str | None, _rule('[{"item": "7", "position": 1}]')] = None,
    offset: Annotated[int, Option(help="Skip so many slots.", rich_help_panel="Rules")] = 0,
    address: options.Address = None,
) -> None:
    """Write a list for every user, under the blocks, erasures, feedback and rules of the run's store."""
    given = {"filter": filter_, "max_per": max_per, "boost": boost, "pin": pin}
    rules = {name: _parsed(name, text) for name, text in given.items() if text is not None}
    with shown_progress():
        lists = rlrecsys.recommend(
            run,
            log,
            k,
            out,
            explain,
            page,
            users=users,
            similar=similar,
            store=store,
            at=at,
            offset=offset,
            address=address,
            **rules,
        )
    print(f"Wrote {len(lists):,} rows to {out}.")


def _parsed(name: str, text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise InputError(f"--{name.replace('_', '-')}: expected JSON ({error}).") from None
