"""Serials for lists and reports, given in the order of their times; retractions; the site's runs."""

import json
import secrets
from typing import Any

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Text, text

revision, down_revision = "3", "2"

COLUMNS: dict[str, dict[str, Any]] = {
    "rlrecsys_site": {"identity": Text, "serial": BigInteger},
    "rlrecsys_impressions": {"serial": BigInteger},
    "rlrecsys_feedback": {"retracts": Boolean, "serial": BigInteger, "step": BigInteger},
}
NUMBERING = """
CREATE TABLE rlrecsys_numbers AS
SELECT kind, id, row_number() OVER (ORDER BY time, kind, id) AS serial FROM (
    SELECT 0 AS kind, impression AS id, time FROM rlrecsys_impressions
    UNION ALL SELECT 1, digest, time FROM rlrecsys_feedback
) AS everything;

UPDATE rlrecsys_impressions SET serial = numbers.serial
FROM rlrecsys_numbers AS numbers WHERE numbers.kind = 0 AND numbers.id = impression;

UPDATE rlrecsys_feedback SET
    serial = numbers.serial,
    step = coalesce(
        (SELECT serial FROM rlrecsys_impressions WHERE impression = rlrecsys_feedback.impression),
        numbers.serial
    ),
    retracts = NOT click AND item IS NOT NULL AND event IS NULL AND coalesce(dwell, rating, reward) IS NULL
FROM rlrecsys_numbers AS numbers WHERE numbers.kind = 1 AND numbers.id = digest;

UPDATE rlrecsys_site SET serial = (SELECT count(*) FROM rlrecsys_numbers);

DROP TABLE rlrecsys_numbers
"""


def upgrade() -> None:
    op.drop_index("ix_rlrecsys_feedback_user")
    op.drop_index("ix_rlrecsys_feedback_impression")
    for table, columns in COLUMNS.items():
        for name, kind in columns.items():
            op.add_column(table, Column(name, kind))
    for statement in NUMBERING.split(";"):
        op.execute(statement)
    op.execute(text("UPDATE rlrecsys_site SET identity = :new").bindparams(new=secrets.token_hex(16)))
    for table, columns in COLUMNS.items():
        with op.batch_alter_table(table) as batch:
            for name in columns:
                batch.alter_column(name, nullable=False)
    op.create_index("ix_rlrecsys_impressions_serial", "rlrecsys_impressions", ["serial"])
    op.create_index("ix_rlrecsys_feedback_serial", "rlrecsys_feedback", ["serial"])
    op.create_index("ix_rlrecsys_feedback_step", "rlrecsys_feedback", ["step"])
    op.create_index("ix_rlrecsys_feedback_user_serial", "rlrecsys_feedback", ["user", "serial"])
    op.create_table(
        "rlrecsys_runs", Column("path", Text, primary_key=True), Column("model", Text, nullable=False)
    )
    _place_ab_test()


def _place_ab_test() -> None:
    """One that is under way goes on from the serial at which it began."""
    connection = op.get_bind()
    state = json.loads(connection.scalar(text("SELECT lineup FROM rlrecsys_site")) or "{}")
    if state.get("on_trial_since"):
        before = text("SELECT max(serial) FROM rlrecsys_impressions WHERE time < :on_trial_since")
        state["on_trial_after"] = connection.scalar(before, state) or 0
        connection.execute(text("UPDATE rlrecsys_site SET lineup = :state"), {"state": json.dumps(state)})
