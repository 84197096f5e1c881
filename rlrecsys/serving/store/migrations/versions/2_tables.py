"""Lists, feedback and the site's settings."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, Text

revision, down_revision = "2", None


def upgrade() -> None:
    site = op.create_table(
        "rlrecsys_site",
        Column("id", Integer, primary_key=True, autoincrement=False),
        Column("format", Integer, nullable=False),
        Column("revision", BigInteger, nullable=False),
        Column("lineup", Text),
    )
    op.bulk_insert(site, [{"id": 1, "format": 2, "revision": 0}])
    op.create_table(
        "rlrecsys_impressions",
        Column("impression", Text, primary_key=True),
        Column("user", Text, nullable=False),
        Column("time", BigInteger, nullable=False, index=True),
        Column("session", Text),
        Column("page", Text),
        Column("model", Text, nullable=False),
        Column("items", Text, nullable=False),
        Column("propensities", Text, nullable=False),
        Column("context", Text),
        Column("unconfounded", Boolean),
    )
    op.create_table(
        "rlrecsys_feedback",
        Column("digest", Text, primary_key=True),
        Column("user", Text, nullable=False, index=True),
        Column("time", BigInteger, nullable=False, index=True),
        Column("session", Text),
        Column("impression", Text, index=True),
        Column("item", Text),
        Column("click", Boolean, nullable=False),
        Column("event", Text),
        Column("dwell", Double),
        Column("rating", Double),
        Column("reward", Double),
    )
    op.create_table("rlrecsys_blocked", Column("item", Text, primary_key=True), Column("reason", Text))
    op.create_table(
        "rlrecsys_added", Column("item", Text, primary_key=True), Column("metadata", Text, nullable=False)
    )
    op.create_table("rlrecsys_erased", Column("digest", Text, primary_key=True))
