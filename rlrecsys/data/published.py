"""Two layouts in which baskets are published, as rows of a log."""

import re
from collections.abc import Mapping

import polars as pl
from pydantic import StrictInt, TypeAdapter, ValidationError

from rlrecsys.core.errors import InputError

LISTS_OF_BASKETS = re.compile(rb'\s*\{\s*"[^"]*"\s*:\s*\[\s*\[')
ORDERS = ("order_id", "user_id", "order_number", "days_since_prior_order")
LINES = ("order_id", "product_id")


def listed_baskets(name: str, content: bytes) -> pl.DataFrame | None:
    """From JSON of the form `{user: [[item, ...], ...]}`, oldest basket first. None for any other JSON."""
    if not LISTS_OF_BASKETS.match(content):
        return None
    try:
        users = TypeAdapter(dict[str, list[list[StrictInt | str]]]).validate_json(content)
    except ValidationError as error:
        first = error.errors()[0]
        if "trailing characters" in first["msg"]:  # JSON Lines
            return None
        place = f"user '{first['loc'][0]}'" if first["loc"] else first["msg"]
        raise InputError(f"{name}: {place}: expected a list of baskets, each a list of item ids.") from None
    rows = [
        (user, number, str(item))
        for user, baskets in users.items()
        for number, basket in enumerate(baskets)
        for item in basket
    ]
    return pl.DataFrame(rows, {"user": pl.String, "basket": pl.Int64, "item": pl.String}, orient="row")


def instacart_rows(tables: Mapping[str, pl.DataFrame]) -> pl.DataFrame | None:
    """From `orders` and `order_products__*`, if both are there. Time counts from each user's first order."""
    orders = {name: t for name, t in tables.items() if {*ORDERS} <= {*t.columns} and "product_id" not in t}
    lines = [t.select(LINES) for t in tables.values() if {*LINES} <= {*t.columns} and "user_id" not in t]
    if not orders or not lines:
        return None
    name = next(iter(orders))
    waits = (
        pl.col("days_since_prior_order").replace(["", "NA"], None).cast(pl.Float64).fill_nan(0).fill_null(0)
    )
    try:
        dated = (
            pl.concat(table.select(ORDERS).cast(pl.String) for table in orders.values())
            .drop_nulls("order_id")
            .sort(pl.col("order_number").cast(pl.Float64), maintain_order=True)
            .select("user_id", "order_id", time=waits.cum_sum().over("user_id").cast(pl.Int32).cast(pl.Date))
        )
    except pl.exceptions.InvalidOperationError:
        raise InputError(f"{name}: order_number and days_since_prior_order must be numbers.") from None
    bought = pl.concat(table.cast(pl.String) for table in lines)
    if (rows := dated.join(bought, on="order_id", maintain_order="left_right")).is_empty():
        raise InputError(f"{name}: none of its order_id values is in the files of products. Write ids alike.")
    return rows
