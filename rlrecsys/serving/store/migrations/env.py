"""Alembic runs this file for each of its commands."""

from alembic import context

from rlrecsys.serving.store.migrations import VERSION_TABLE

context.configure(context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
