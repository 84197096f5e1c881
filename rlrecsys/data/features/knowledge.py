"""What is known about items as numbered triples, from the catalogue's columns and from a file."""

import polars as pl

from rlrecsys.core.errors import InputError
from rlrecsys.data.dataset import Dataset
from rlrecsys.data.features.attributes import attributes
from rlrecsys.data.io.tables import read_table
from rlrecsys.data.schema.columns import LINKS, TRIPLES, TableLayout

MAX_RELATIONS = 100
ENDS = ("head", "tail")


def knowledge(dataset: Dataset, triples: str | None, links: str | None) -> tuple[pl.DataFrame, list[str]]:
    """`head, relation, tail` in both directions, and the names of the nodes, of which the items are first."""
    ids = dataset.encoder.items.cast(pl.String)
    # Until they are numbered, nodes are `kind NUL name`, so that a year and an item may both be 1995.
    facts = attributes(dataset).select(
        head=_item(pl.lit(ids).gather("item")),
        relation="attribute",
        tail=pl.concat_str(pl.lit("value of "), "attribute", pl.lit("\0"), "value"),
    )
    if triples is not None:
        facts = pl.concat([facts, _from_files(dataset, triples, links)])
    facts = _in_both_directions(facts.filter(pl.col("head") != pl.col("tail")).unique())

    items = ids.to_frame("id").select(_item(pl.col("id"))).to_series()
    neighbours = facts.group_by("head").agg(pl.col("tail").n_unique())
    passable = neighbours.filter(pl.col("tail") > 1, ~pl.col("head").is_in(items.implode()))["head"]
    nodes = pl.concat([items, passable.sort()])  # a path through any other node could only turn back
    numbered = facts.with_columns(
        pl.col(ENDS).replace_strict(nodes, pl.int_range(len(nodes), eager=True), default=None)
    )
    names = nodes.str.splitn("\0", 2).struct[1].to_list()
    return numbered.drop_nulls().sort("relation", *ENDS), names


def _item(ids: pl.Expr) -> pl.Expr:
    return pl.concat_str(pl.lit("item\0"), ids)


def _from_files(dataset: Dataset, triples: str, links: str | None) -> pl.DataFrame:
    facts, ids = _read(dataset, triples, TRIPLES), dataset.encoder.items.cast(pl.String)
    if (relations := facts["relation"].n_unique()) > MAX_RELATIONS:
        remedy = "Keep those that are about the catalogue."
        raise InputError(
            f"{triples}: has {relations:,} relations, and the limit is {MAX_RELATIONS}. {remedy}"
        )
    pairs = pl.DataFrame({"item": ids, "entity": ids}) if links is None else _read(dataset, links, LINKS)
    pairs = pairs.filter(pl.col("item").is_in(ids.implode())).unique()
    if not facts.select(pl.any_horizontal(pl.col(ENDS).is_in(pairs["entity"].implode())).any()).item():
        remedy = (
            "Check agent.links." if links else "Name a file of `item, entity` with --set agent.links=FILE."
        )
        examples = f"it has '{facts['head'][0]}' and the log has '{ids[0]}'"
        raise InputError(f"{triples}: no head or tail is an item of the log: {examples}. {remedy}")
    for end in ENDS:
        node = pl.coalesce(_item(pl.col("item")), pl.concat_str(pl.lit("entity\0"), end))
        facts = facts.join(pairs, left_on=end, right_on="entity", how="left")
        facts = facts.with_columns(node.alias(end)).drop("item")
    return facts


def _read(dataset: Dataset, path: str, layout: TableLayout) -> pl.DataFrame:
    rows = read_table(path, layout, dataset.encoder.conventions.options).rows
    return rows.select(layout.required).cast(pl.String)


def _in_both_directions(facts: pl.DataFrame) -> pl.DataFrame:
    """`genre` gains `genre of`, unless some relation is its reverse already."""
    reverse = facts.select(head="tail", relation=pl.col("relation") + " of", tail="head")
    edges = pl.concat_str(ENDS, separator="\0").hash().bitwise_xor().alias("edges")
    given, mirrored = (table.group_by("relation").agg(edges) for table in (facts, reverse))
    missing = mirrored.join(given, on="edges", how="anti")
    return pl.concat([facts, reverse.join(missing, on="relation", how="semi")]).unique()
