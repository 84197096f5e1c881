"""The names of the log's columns, and how a file's header maps to them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

EARNED = "objective_reward"
"""Added to prepared rows: what the row earned, together with the rows that were merged into it."""
UNCONFOUNDED = "unconfounded"
"""True where the list was chosen from nothing but what the log holds."""
LIST_RULES = "list_rules"
"""In a server's export: the filters, caps, boosts and pins that the list was made under, as JSON."""
UNREPORTED = "unreported"
"""There too: true where no feedback came for the list, so that it never joined the user's history."""

SPELLINGS = {
    "user": "user user_id uid customer_id customer visitor_id household_id member_id",
    "item": "item item_id iid product_id product movie_id article_id game_id track_id video_id sku",
    "time": "time timestamp ts datetime date_time event_time event_timestamp created_at date",
    "session": "session session_id visit visit_id",
    "impression": "impression impression_id slate slate_id request_id",
    "position": "position pos slot rank",
    "click": "click clicked is_click is_clicked",
    "event": "event event_type event_name",
    "rating": "rating stars",
    "dwell": "dwell dwell_time read_time watch_time",
    "reward": "reward",
    "basket": "basket basket_id order_id transaction_id",
    "page": "page page_type",
    "propensity": "propensity propensity_score pscore",
    "conditional_propensity": "conditional_propensity",
    UNCONFOUNDED: UNCONFOUNDED,
    LIST_RULES: LIST_RULES,
    UNREPORTED: UNREPORTED,
    "available_from": "available_from",
    "available_until": "available_until",
    EARNED: EARNED,
    "head": "head head_id subject source",
    "relation": "relation relation_id predicate",
    "tail": "tail tail_id object target",
    "entity": "entity entity_id",
}
AVAILABILITY = ("available_from", "available_until")
OUTSIDE_LOG = (*AVAILABILITY, "head", "relation", "tail", "entity")


@dataclass(frozen=True)
class TableLayout:
    """A kind of table: the columns it must have and those it may."""

    required: tuple[str, ...]
    optional: tuple[str, ...] = ()

    def match(
        self, header: Sequence[str], chosen: Mapping[str, str], context: Sequence[str] = ()
    ) -> dict[str, str]:
        """Our name to the header's for each column found. What the user chose beats usual spellings."""
        written = {plain(name): name for name in reversed(header)}
        ours = self.required + self.optional
        found = {name: find(chosen[name], header) for name in ours if chosen.get(name)}
        for name in ours:
            if not found.get(name) and chosen.get(name) != "":
                spellings = _spellings(name) + (("id",) if self.required == (name,) else ())
                usual = (written[spelling] for spelling in spellings if spelling in written)
                found[name] = next((column for column in usual if column not in found.values()), None)
        found |= {name: found.get(name) or find(name, header) for name in context}
        return {name: column for name in (*ours, *context) if (column := found.get(name))}


LOG = TableLayout(("user", "item"), tuple(n for n in SPELLINGS if n not in ("user", "item", *OUTSIDE_LOG)))
CATALOGUE = TableLayout(("item",), AVAILABILITY)
USERS = TableLayout(("user",))
TRIPLES = TableLayout(("head", "relation", "tail"))
LINKS = TableLayout(("item", "entity"))


@lru_cache(maxsize=1024)
def plain(name: str) -> str:
    """`User ID`, `userId` and RecBole's `user_id:token` all become `userid`."""
    return re.sub(r":(token|float)(_seq)?$|[\W_]", "", name.lower())


def unnamed(column: str) -> bool:
    """Such a column is the row index that pandas and R write."""
    return not plain(column) or column.startswith(("Unnamed: ", "__index_level_"))


def find(name: str, header: Sequence[str]) -> str | None:
    """The header's own spelling of `name`."""
    return name if name in header else next((c for c in header if plain(c) == plain(name)), None)


def find_day(header: Sequence[str]) -> str | None:
    """The column that may hold the dates to go with times of day."""
    return find("date", header) or find("day", header)


@lru_cache
def _spellings(name: str) -> tuple[str, ...]:
    return tuple(map(plain, SPELLINGS[name].split()))
