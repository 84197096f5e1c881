"""Rules for pages, updates of the catalogue, and with each list the rules that it was made under."""

from alembic import op
from sqlalchemy import BigInteger, Column, Text

revision, down_revision = "4", "3"


def upgrade() -> None:
    op.add_column("rlrecsys_impressions", Column("list_rules", Text))
    op.create_table(
        "rlrecsys_pages", Column("page", Text, primary_key=True), Column("rules", Text, nullable=False)
    )
    op.create_table(
        "rlrecsys_updates",
        Column("item", Text, primary_key=True),
        Column("cells", Text, nullable=False),
        Column("revision", BigInteger, nullable=False, index=True),
    )
