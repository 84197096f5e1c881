"""The store's tables. Times are microseconds since 1970."""

from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, MetaData, Table, Text

MIGRATIONS = {1: "ALTER TABLE rlrecsys_impressions ADD COLUMN unconfounded BOOLEAN"}
"""From each format to the next. Only a server migrates, so readers take a column that is absent for blank."""
FORMAT = 1 + len(MIGRATIONS)

SCHEMA = MetaData()
site = Table(
    "rlrecsys_site",
    SCHEMA,
    Column("id", Integer, primary_key=True, autoincrement=False),  # there is one row
    Column("format", Integer, nullable=False),
    Column("revision", BigInteger, nullable=False),  # rises with each change that replicas must follow
    Column("lineup", Text),  # JSON
)
impressions = Table(
    "rlrecsys_impressions",
    SCHEMA,
    Column("impression", Text, primary_key=True),
    Column("user", Text, nullable=False),
    Column("time", BigInteger, nullable=False, index=True),
    Column("session", Text),
    Column("page", Text),
    Column("model", Text, nullable=False),
    Column("items", Text, nullable=False),  # JSON, like the next two
    Column("propensities", Text, nullable=False),
    Column("context", Text),
    Column("unconfounded", Boolean),  # the request brought no history and no candidates
)
feedback = Table(
    "rlrecsys_feedback",
    SCHEMA,
    Column("digest", Text, primary_key=True),  # the same for a report that is sent twice
    Column("user", Text, nullable=False, index=True),
    Column("time", BigInteger, nullable=False, index=True),
    Column("session", Text),
    Column("impression", Text, index=True),
    Column("item", Text),  # null says only that the list was seen
    Column("click", Boolean, nullable=False),
    Column("event", Text),
    Column("dwell", Double),
    Column("rating", Double),
    Column("reward", Double),
)
blocked = Table("rlrecsys_blocked", SCHEMA, Column("item", Text, primary_key=True), Column("reason", Text))
added = Table(
    "rlrecsys_added", SCHEMA, Column("item", Text, primary_key=True), Column("metadata", Text, nullable=False)
)
erased = Table("rlrecsys_erased", SCHEMA, Column("digest", Text, primary_key=True))
