"""Stores of format 2, which 0.1.0 wrote. `store_format_2.csv` is what it exported from that one."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import polars as pl
import psycopg
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

import rlrecsys
from rlrecsys.serving.store.database import StoreError
from rlrecsys.serving.store.feedback_store import Store
from rlrecsys.serving.store.migrations import FORMAT, VERSION_TABLE
from rlrecsys.serving.store.schema import SCHEMA
from tests.bundle.runs import make_run, shop_log
from tests.serving.sites import items

FIXTURE = Path(__file__).with_name("store_format_2.sql")


@pytest.fixture
def run(tmp_path):
    return make_run(tmp_path / "run", shop_log(), context=["device"], repeats=False)


@contextmanager
def connected(store):
    connection = psycopg.connect(store) if "://" in store else sqlite3.connect(store)
    with closing(connection):
        yield connection
        connection.commit()


def format_of(store):
    with connected(store) as connection:
        return connection.execute("SELECT format FROM rlrecsys_site").fetchone()[0]


@pytest.fixture
def old_store(store):
    with connected(store) as connection:
        for statement in FIXTURE.read_text().splitlines()[1:]:
            connection.execute(statement if "://" in store else statement.replace(" PRECISION", ""))
    return store


def exported(run, store):
    rlrecsys.export(run, out := run.with_name("export.csv"), store=store, wait_minutes=0)
    return out.read_text()


def test_it_migrates_whole_and_only_for_a_server(run, old_store, start):
    """An export may have no right to write, and must not lock an older server out."""
    then = FIXTURE.with_suffix(".csv").read_text()
    assert (exported(run, old_store), format_of(old_store)) == (then, 2)

    def site(_):
        with Store(run, old_store, "create") as opened:
            return opened.site()

    with ThreadPoolExecutor(4) as replicas:
        first, *others = replicas.map(site, range(4))
    assert (exported(run, old_store), format_of(old_store), others) == (then, FORMAT, [first] * 3)
    assert (first.blocked, list(first.added), first.deployment.on_trial_after) == ({"4": "broken"}, ["40"], 1)

    served = start(store=old_store)
    assert served.ask(user=7)["fallback"]
    assert set(items(served.ask(user="bob", k=99))) == set(range(41)) - {4, 9}
    clicked = pl.read_csv(FIXTURE.with_suffix(".csv")).select("impression", "item").row(1, named=True)
    assert [served.tell(**clicked, click=click) for click in (1, 0)] == [True, False]


def test_a_migration_that_fails_changes_nothing(run, old_store):
    with connected(old_store) as connection:
        connection.execute("CREATE TABLE rlrecsys_runs (in_the_way TEXT)")
    with pytest.raises(StoreError, match="already exists"):
        Store(run, old_store, "create")
    with connected(old_store) as connection:
        connection.execute("DROP TABLE rlrecsys_runs")
    with Store(run, old_store, "create"):
        assert exported(run, old_store) == FIXTURE.with_suffix(".csv").read_text()


@pytest.mark.parametrize("which", ["store", "old_store"])
def test_the_migrations_lead_to_the_schema(run, store, which, request):
    with Store(run, request.getfixturevalue(which), "create") as opened, opened._transaction() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
        assert (compare_metadata(context, SCHEMA), context.get_current_revision()) == ([], str(FORMAT))
