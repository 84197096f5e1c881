"""Two layouts in which baskets are published, as rows of a log."""

import re
from collections.abc import Iterable

import polars as pl
from pydantic import StrictInt, TypeAdapter, ValidationError

from rlrecsys.core.errors import InputError
from rlrecsys.data.io.sheets import Sheet
from rlrecsys.data.schema.columns import find

LISTS_OF_BASKETS = re.compile(rb'\s*\{\s*"[^"]*"\s*:\s*\[\s*\[')
INSTACART = re.compile(r"order.?products", re.IGNORECASE)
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


def joined_orders(name: str, sheets: Iterable[Sheet]) -> list[Sheet]:
    """Instacart's `orders` and `order_products__*` as one sheet, if both are among `sheets`."""
    held = list(sheets)
    orders, lines = _having(held, ORDERS, "product_id"), _having(held, LINES, "user_id")
    if not orders or not lines:
        return held
    return [Sheet.of(name, _dated(name, pl.concat(orders), pl.concat(lines)))]


def _having(sheets: list[Sheet], columns: tuple[str, ...], absent: str) -> list[pl.DataFrame]:
    """`columns` as text, from each sheet that has them all and lacks `absent`."""
    tables = []
    for frame in (sheet.frame for sheet in sheets):
        found = {ours: frame[theirs] for ours in columns if (theirs := find(ours, frame.columns))}
        if len(found) == len(columns) and not find(absent, frame.columns):
            tables.append(pl.DataFrame(found).cast(pl.String))
    return tables


def _dated(name: str, orders: pl.DataFrame, lines: pl.DataFrame) -> pl.DataFrame:
    """Time counts from each user's first order."""
    waits = (
        pl.col("days_since_prior_order").replace(["", "NA"], None).cast(pl.Float64).fill_nan(0).fill_null(0)
    )
    try:
        dated = (
            orders.drop_nulls("order_id")
            .sort(pl.col("order_number").cast(pl.Float64), maintain_order=True)
            .select("user_id", "order_id", time=waits.cum_sum().over("user_id").cast(pl.Int32).cast(pl.Date))
        )
    except pl.exceptions.InvalidOperationError:
        raise InputError(f"{name}: order_number and days_since_prior_order must be numbers.") from None
    if (rows := dated.join(lines, on="order_id", maintain_order="left_right")).is_empty():
        raise InputError(f"{name}: no order_id of the orders is in the files of products. Write ids alike.")
    return rows
