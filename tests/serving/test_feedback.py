import asyncio
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sqlalchemy import text

import rlrecsys
from rlrecsys.bundle.storage import load
from rlrecsys.core.errors import InputError
from rlrecsys.data.dataset import load_dataset
from rlrecsys.serving import feedback
from rlrecsys.serving.http.messages import Feedback
from rlrecsys.serving.store.database import StoreError
from rlrecsys.serving.store.feedback_store import Store
from rlrecsys.serving.store.rows import scan_log
from tests.bundle.runs import film_log, lists, make_run, shop_log
from tests.serving.sites import items


def exported(run, store=None):
    return rlrecsys.export(run, store=store, wait_minutes=0).log


def test_feedback_changes_the_next_list_on_another_replica(start, store):
    one, other = start(store=store), start(store=store)
    first = one.ask(user=3)
    assert other.slate(user=3) == items(first)
    for item in items(first):
        other.tell(impression=first["impression"], item=item, click=1)
    assert not set(one.slate(user=3)) & set(items(first))


def test_the_served_history_is_the_log_followed_by_the_export(start, run, store):
    site, context = start(store=store), {"device": "desk", "budget": 1e4}
    for clicked in (1, None, 0):
        reply = site.ask(user=3, k=3, context=context)
        report = {} if clicked is None else {"item": items(reply)[clicked], "reward": 2.5}
        site.tell(impression=reply["impression"], **report)
    encoder = load(run).encoder
    log = pl.concat(
        map(encoder.read, [shop_log().filter(user=3), exported(run, store)]), how="diagonal_relaxed"
    )
    assert site.slate(user=3, context=context) == lists(load(run).recommend(log))["3"]
    served = [slot["score"] for slot in site.ask(user=3, context=context)["items"]]
    assert served == pytest.approx(load(run).recommend(log)["score"].to_list(), abs=1e-4)


def test_a_model_that_never_saw_a_skip_is_told_only_of_clicks(start, tmp_path):
    site = start(make_run(tmp_path / "films", film_log()))
    reply = site.ask(user="new")
    site.tell(impression=reply["impression"], item=items(reply)[4])
    unseen = {"exclude": items(reply)}  # what was passed over gives way
    assert site.slate(user="new", **unseen) == site.slate(history=items(reply)[4:5], **unseen)


def test_feedback_sent_twice_counts_once(start, run, store):
    sites = start(store=store), start(store=store)
    reply = sites[0].ask(user="Zoë'; --", k=2)
    on_list = {"impression": reply["impression"], "item": items(reply)[0], "reward": 2}
    for report in (
        on_list,
        {"user": 1, "item": 5, "reward": 3},
        {"user": 1, "item": 5, "reward": 3, "id": "b"},
    ):
        with ThreadPoolExecutor(2) as pool:
            twice = [Feedback(**report)] * 2
            outcomes = pool.map(lambda site, twice=twice: asyncio.run(site.service.feedback(twice)), sites)
            assert sorted(duplicate for pair in outcomes for duplicate in pair) == [False, True, True, True]
    assert exported(run, store)["reward"].sum() == 2 + 3 + 3


def test_outside_a_list_only_a_prompt_repeat_is_a_duplicate(site, monkeypatch):
    outcomes = []
    for windows in (0.99, 1.01, 3):
        monkeypatch.setattr(feedback, "now", lambda windows=windows: int(windows * feedback.REPEAT_WINDOW))
        outcomes.append(site.tell(user=1, item=5, event="purchase"))
    assert outcomes == [False, True, False]


def test_bad_feedback_is_refused_and_spares_the_rest(site, run):
    reply = site.ask(user=1, k=2)
    shown = {"impression": reply["impression"]}
    cases = [
        ({"impression": "unheard of", "item": 1}, 404, ["impression"]),
        (shown | {"item": "absent"}, 422, ["item"]),
        (shown | {"click": 1}, 422, []),
        ({"item": 1}, 422, []),
        ({"user": 1, "item": 1, "dwell": -1}, 422, ["dwell"]),
        ({"user": 1, "item": 1, "reward": 1e300}, 422, ["reward"]),
        ({"user": 1, "item": 1, "click": 2}, 422, ["click"]),
    ]
    for body, status, field in cases:
        response = site.post("/feedback", json=body)
        assert (response.status_code, response.json()["detail"][0]["loc"]) == (status, ["body", *field])
    receipts = site.ok("/feedback/bulk", feedback=[cases[0][0], shown | {"item": items(reply)[1]}])[
        "receipts"
    ]
    assert list(map(list, receipts)) == [["detail"], ["duplicate"]]
    assert exported(run)["click"].to_list() == [0, 1]


def test_nothing_is_acknowledged_while_the_store_fails(site):
    with site.service.store._transaction() as connection:
        connection.execute(text("ALTER TABLE rlrecsys_feedback RENAME TO away"))
    response = site.post("/feedback", json={"user": "private", "item": 1})
    assert (response.status_code, response.headers["Retry-After"]) == (503, "1")
    with site.service.store._transaction() as connection:
        connection.execute(text("ALTER TABLE away RENAME TO rlrecsys_feedback"))
    assert site.tell(user="private", item=1) is False


def test_the_export_is_a_log(start, run, store):
    site = start(store=store)
    reply = site.ask(user="007", k=2, page="home", session="s", context={"device": "desk"})
    first, second = items(reply)
    for report in ({"click": True}, {"dwell": 4}, {"dwell": 9}, {"event": "Purchase", "reward": 5}):
        site.tell(impression=reply["impression"], item=second, **report)
    site.tell(impression=reply["impression"], item=first, event="view")
    site.tell(user="007", item=first, rating=3)
    columns = "user item position click event dwell rating reward conditional_propensity page device"
    assert exported(run, store).select(columns.split()).rows() == [
        ("007", first, 1, 0, "view", None, None, None, 1, "home", "desk"),
        ("007", second, 2, 1, None, 9, None, None, 1, "home", "desk"),
        ("007", second, 2, 1, "purchase", None, None, 5, 1, "home", "desk"),
        ("007", first, None, 1, None, None, 3, None, None, None, None),
    ]


def test_a_waiting_list_is_not_exported_as_a_skip(site, run):
    reply = site.ask(user=1)
    site.tell(impression=reply["impression"], item=items(reply)[0])
    site.ask(user=2)
    waiting = rlrecsys.export(run)
    assert (len(waiting.log), waiting.waiting, len(exported(run))) == (0, 2, 20)


@pytest.mark.parametrize("outside_item", [3, "no number"])
def test_an_export_is_the_same_in_parts(site, run, tmp_path, monkeypatch, outside_item):
    replies = [site.ask(user=user, k=2) for user in range(5)]
    site.tell(user=1, item=outside_item, rating=4)
    site.tell(impression=replies[0]["impression"], item=items(replies[0])[1], click=1)
    site.ask(user=2, k=2, page="home")
    whole = exported(run)
    monkeypatch.setattr("rlrecsys.serving.store.feedback_store.READ_AT_ONCE", 1)
    assert rlrecsys.export(run, tmp_path / "log.parquet", wait_minutes=0).rows == 13
    assert_frame_equal(pl.read_parquet(tmp_path / "log.parquet"), whole)
    assert "dwell" not in whole


def test_a_formula_is_not_written_for_a_spreadsheet(site, run, tmp_path):
    site.ask(user="=1+1")
    with pytest.raises(InputError, match=r"'user'.*formula"):
        rlrecsys.export(run, tmp_path / "log.csv", wait_minutes=0)
    rlrecsys.export(run, tmp_path / "log.jsonl", wait_minutes=0)
    assert [path.name for path in tmp_path.glob("log.*")] == ["log.jsonl"]


@pytest.mark.parametrize(("cache", "outlives_feedback"), [("state", False), ("time", True)])
def test_a_cache_repeats_a_list(start, run, cache, outlives_feedback):
    site = start(cache=cache, explore=0.5)
    first = site.ask(user=1)
    assert site.ask(user=1) == first != site.ask(user=2)
    assert site.ask(history=[]) != site.ask(history=[])
    site.tell(impression=first["impression"], item=items(first)[0])
    assert (site.ask(user=1) == first) is outlives_feedback
    site.service._cache.expire(float("inf"))
    assert site.ask(user=1) != first
    assert len(exported(run).filter(impression=first["impression"])) == 10


def test_a_list_is_unconfounded_unless_its_request_knew_more_than_the_store(site, run):
    for told in ({}, {"exclude": [1]}, {"history": [1]}, {"candidates": [1, 2]}):
        site.ask(user="ann", k=1, **told)
    store = site.service.store
    log = scan_log(store.in_parts(0, store.settled()), rlrecsys.load(run).encoder).collect()
    assert log["unconfounded"].to_list() == [True, True, False, False]
    assert "unconfounded" not in exported(run)


def test_unusable_stores_are_refused_with_a_reason(site, run, tmp_path):
    (tmp_path / "notes.txt").write_text("not a database, and long enough to tell" * 9)
    with site.service.store._transaction() as connection:
        connection.execute(text("UPDATE rlrecsys_site SET format = 99"))
    for location, message in [
        (None, "Upgrade rlrecsys"),
        (tmp_path / "absent", "no such store"),
        (tmp_path / "notes.txt", "not a database"),
        ("mysql://x", "expected a file"),
        (f"postgresql://me:hunter2@/db?host={tmp_path}", "connection"),
    ]:
        with pytest.raises((InputError, StoreError), match=message) as refusal:
            Store(run, location)
        assert "hunter2" not in str(refusal.value)
    assert (run / "store.sqlite").stat().st_mode & 0o077 == 0


def test_the_latest_word_on_a_click_stands(site, run):
    reply = site.ask(user=1, k=1)
    slot = {"impression": reply["impression"], "item": items(reply)[0]}
    for click in (1, 0, 1, 0):
        assert [site.tell(**slot, click=click) for _ in range(2)] == [False, True]
        assert exported(run)["click"].to_list() == [click]
    receipts = site.ok("/feedback/bulk", feedback=[slot | {"click": click} for click in (1, 0, 0, 1)])[
        "receipts"
    ]
    assert ([each["duplicate"] for each in receipts], exported(run)["click"].item()) == (
        [False, False, True, False],
        1,
    )


@pytest.mark.parametrize("unfit", [" ", "4.71009E+12"])
def test_an_id_that_no_log_may_hold_is_refused_and_one_stored_earlier_is_quoted(site, run, tmp_path, unfit):
    for field in ("user", "item", "session"):
        response = site.post("/feedback", json={"user": 1, "item": 1, field: unfit})
        assert (response.status_code, response.json()["detail"][0]["loc"]) == (422, ["body", field])
    assert site.post("/recommend", json={"user": unfit}).status_code == 422
    asyncio.run(site.service.feedback([Feedback.model_construct(user=unfit, item=unfit, session=unfit)]))
    rlrecsys.export(run, tmp_path / "log.csv", wait_minutes=0)
    assert load_dataset(tmp_path / "log.csv").users.to_list() == [f"'{unfit}'"]


def test_a_flood_of_reports_neither_counts_as_popular_nor_hides_what_is(site):
    site.ok("/feedback/bulk", feedback=[{"user": user, "item": 5} for user in range(3)])
    site.ok("/feedback/bulk", feedback=[{"user": "robot", "item": 10 + n % 30, "id": n} for n in range(250)])
    assert site.service.store.latest_clicks(100) == [*map(str, range(19, 9, -1)), "5", "5", "5"]
