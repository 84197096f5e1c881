"""Feedback and histories in requests mean what rows of a log do."""

import polars as pl
import psycopg
import pytest

import rlrecsys
from rlrecsys.core.errors import InputError
from tests.bundle.runs import make_run
from tests.data.logs import assert_same_sequences, likes, load
from tests.serving.sites import items

ROW = pl.int_range(pl.len())
RATED = likes().with_columns(rating=ROW % 2 + 4)
LISTS = RATED.with_columns(impression=ROW // 5, click=ROW % 3 == 0, time=pl.col("user"))


@pytest.mark.parametrize("log", [RATED, LISTS], ids=["consumed", "lists"])
@pytest.mark.parametrize(
    "said", [{"event": "Thumbs Down"}, {"rating": 1}, {"event": "meh"}, {"reward": -3}], ids=str
)
def test_what_a_visitor_rejects_is_neither_a_click_nor_offered_again(start, tmp_path, log, said):
    site = start(run := make_run(tmp_path / "shop", log, repeats=True, events={"meh": "negative"}))
    reply = site.ask(user="new", k=30)
    first, second, third = items(reply)[:3]
    site.tell(impression=reply["impression"], item=first, **said)
    site.tell(user="new", item=second, **said)
    assert set(site.slate(user="new", k=30)) == set(items(reply)[2:])
    assert set(items(reply)) - set(site.slate(history=[{"item": third} | said], k=30)) == {third}
    exported = rlrecsys.export(run, wait_minutes=0).log
    later = (encoder := rlrecsys.load(run).encoder).encode(encoder.read(exported)).sequences
    assert (later.clicks.sum(), later.negatives.sum()) == (0, 2)


def test_feedback_with_an_unknown_or_ignored_event_is_kept_and_is_no_click(start, tmp_path):
    site = start(run := make_run(tmp_path / "shop", likes()))
    site.tell(user="new", item=100, event="yeet"), site.tell(user="new", item=101, event="scroll")
    assert len(site.slate(user="new", k=30)) == 30
    exported = rlrecsys.export(run, wait_minutes=0).log.drop_nulls("event")
    assert exported.select("event", "click").rows() == [("yeet", 0), ("scroll", 0)]


def test_guests_do_not_share_a_history(start, tmp_path):
    site = start(make_run(tmp_path / "shop", likes()))
    site.tell(user="NA", session="one", item=100)
    assert 100 not in site.slate(user="NA", session="one", k=30)
    assert 100 in site.slate(user="NA", session="two", k=30)
    assert 100 in site.slate(user="NA", k=30)


def test_a_log_from_postgresql(postgres):
    with psycopg.connect(host=postgres, user="tester", dbname="postgres") as connection:
        connection.execute("create table sales (buyer int, sku int, epoch bigint)")
        connection.cursor().executemany("insert into sales values (%s, %s, %s)", likes().rows())
    url = f"postgresql://tester:secret@/postgres?host={postgres}"
    query = """select buyer as user, to_timestamp(epoch) as sold, 1.0::numeric as reward,
        md5(sku::text)::uuid as event_id, jsonb_build_object('sku', sku) as properties
        from sales where sku::text like '1%'"""
    assert_same_sequences(load(url, query=query).sequences, load(likes()).sequences)
    with pytest.raises(InputError, match=r"tester:\*\*\*@.*does not exist"):
        load(url, query="select * from nothing")
