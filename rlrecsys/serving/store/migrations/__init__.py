"""The store's formats, as Alembic revisions in `versions/`. A revision's id is its format's number."""

from pathlib import Path

from sqlalchemy import Connection, inspect, select

from rlrecsys.serving.store.schema import site

FOLDER = Path(__file__).parent
OLDEST = 2
FORMAT = max(int(file.name.partition("_")[0]) for file in FOLDER.glob("versions/[0-9]*.py"))
VERSION_TABLE = "rlrecsys_alembic_version"


def stored_format(connection: Connection) -> int | None:
    """None where the database has no store."""
    return connection.scalar(select(site.c.format)) if inspect(connection).has_table(site.name) else None


def upgrade(connection: Connection) -> None:
    """Make the tables, or bring them to the present format, within the caller's transaction."""
    from alembic import command, config  # slow to import, and seldom needed

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(FOLDER).replace("%", "%%"))
    if stored_format(connection) == OLDEST:  # it has the tables, and no record of a revision
        command.stamp(settings, str(OLDEST))
    command.upgrade(settings, "head")
    connection.execute(site.update().values(format=FORMAT))
