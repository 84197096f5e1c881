"""A catalogue's columns as values that items share, in words that can be shown to a user."""

from contextlib import suppress

import polars as pl

from rlrecsys.data.dataset import Dataset
from rlrecsys.data.options import DataOptions
from rlrecsys.data.schema import numerals, values
from rlrecsys.data.schema.times import times

RANGES = 8
LEAST_COVER = 0.1
"""A column in which fewer of the items share a value, such as a title, is no attribute."""
SCHEMA = {"item": pl.Int64, "attribute": pl.String, "value": pl.String}


def attributes(dataset: Dataset) -> pl.DataFrame:
    """`item, attribute, value`, with items by number. An item may have several values of one attribute."""
    catalogue, options = dataset.encoder.catalogue, dataset.encoder.conventions.options
    tables = [pl.DataFrame(schema=SCHEMA)]
    for name, kind in dataset.provenance["item_columns"].items():
        assert catalogue is not None
        if kind in ("unused", "vector"):
            continue
        table = _values(catalogue[name], kind, options).alias("value").to_frame().with_row_index("item")
        table = table.explode("value") if table["value"].dtype == pl.List else table
        table = table.with_columns(value=values.without_blanks(table["value"].str.strip_chars())).drop_nulls()
        table = table.unique(maintain_order=True)
        shared = table.filter(pl.col("value").is_duplicated())
        if shared["item"].n_unique() >= LEAST_COVER * table["item"].n_unique():
            label = name.removesuffix("_seq").removesuffix(":token").removesuffix(":float")
            tables.append(
                shared.select("item", attribute=pl.lit(label), value="value").cast(pl.Schema(SCHEMA))
            )
    return pl.concat(tables)


def _values(cells: pl.Series, kind: str, options: DataOptions) -> pl.Series:
    if cells.dtype.is_nested():
        return cells.cast(pl.List(pl.String))
    text = values.text(cells)
    if kind == "date":
        seconds = times(cells, options)[0]
        return _ranges(seconds, pl.from_epoch(seconds.cast(pl.Int64)).dt.date().cast(pl.String))
    if kind.startswith("number"):
        numbers = text.cast(pl.Float64, strict=False)  # stray words are blanks
        with suppress(values.CellError):
            numbers = numerals.numbers(cells, options)
        return _ranges(numbers, numbers.round_sig_figs(6).cast(pl.String).str.strip_suffix(".0"))
    if kind == "categories":
        return text.str.split("|")
    if cells.name.endswith(":token_seq") and text.n_unique() <= len(text) / 2:  # RecBole's list of labels
        return text.str.split(" ")
    return text


def _ranges(numbers: pl.Series, labels: pl.Series) -> pl.Series:
    """Ranges of about equal counts, such as `1990 to 1994`. A few values stand for themselves."""
    if numbers.drop_nulls().n_unique() <= RANGES:
        return labels
    bins = RANGES * (numbers.rank("min").cast(pl.Int64) - 1) // numbers.count()
    ordered = pl.col("label").sort_by("number")
    low, high = ordered.first().over("bin"), ordered.last().over("bin")
    table = pl.DataFrame({"number": numbers, "label": labels, "bin": bins})
    return table.select(pl.when(low == high).then(low).otherwise(low + " to " + high)).to_series()


def commonest_values(table: pl.DataFrame, items: int, each: int, most: int) -> pl.DataFrame:
    """A row for each value, with a list of those of the first `items` that have it. Attributes take turns."""
    holders = table.filter(pl.col("item") < items).group_by("attribute", "value").agg("item")
    ranked = holders.sort(-pl.col("item").list.len().cast(pl.Int64), "attribute", "value")
    turns = ranked.with_columns(turn=pl.int_range(pl.len()).over("attribute")).filter(pl.col("turn") < each)
    return turns.sort("turn", maintain_order=True).head(most).sort("attribute", "value").drop("turn")
