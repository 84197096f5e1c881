import asyncio

import polars as pl
import pytest

from rlrecsys.bundle.storage import load
from rlrecsys.serving.batching import Batcher
from rlrecsys.serving.http.messages import MAX_BODY_BYTES, MAX_BULK, MAX_HISTORY, MAX_K, MAX_NAME
from tests.bundle.runs import lists, shop_log
from tests.serving.sites import items

SHOP = shop_log()


def test_a_mixed_batch_answers_as_each_request_alone(site):
    site.tell(user=8, item=3)
    rows = SHOP.filter(user=7).drop("user").to_dicts()
    bodies = [
        {"user": 7},
        {"user": 8},
        {"user": 7, "history": [1, "2", "unheard of"]},
        {"user": "7", "k": 3, "exclude": list(range(20))},
        {"user": 7, "history": []},
        {"history": rows, "session": "another"},
        {"history": [{"item": 1, "click": 1, "time": 5}, {"item": 2, "click": 1, "time": 5}]},
        {"user": 7, "candidates": [1, 2, 3], "context": {"device": "desk"}},
        {"user": 8, "history": [5, 6]},
        {"user": "new", "candidates": []},
        {"user": 8},
    ]

    def essence(reply):
        return items(reply), reply["fallback"], reply["unknown_items"]

    together = site.ok("/recommend/bulk", requests=bodies)["replies"]
    assert list(map(essence, together)) == [essence(site.ask(**body)) for body in bodies]
    assert len({reply["impression"] for reply in together}) == len(bodies)


def test_item_ids_read_as_rows_of_that_user(site, run):
    expected = lists(load(run).recommend(pl.DataFrame({"user": 7, "item": [4, 9, 2]})))[7]
    assert site.slate(user=7, history=[4, 9, 2]) == expected
    assert site.slate(user=7, history=[4, {"item": "9"}, 2]) == expected
    assert site.slate(user=29, history=[4, 9, 2]) != expected


def test_a_session_says_whether_the_visit_goes_on(site):
    rows = SHOP.filter(user=4).to_dicts()
    for start in ({"user": 4}, {"user": 4, "history": rows, "at": "2027-01-01"}):
        assert site.slate(**start, session=rows[-1]["session"]) != site.slate(**start)  # years later
        assert site.slate(**start, session="another") == site.slate(**start)
    site.tell(user=4, item=1, session="today")
    assert site.slate(user=4, session="today") == site.slate(user=4) != site.slate(user=4, session="another")


def test_context_replaces_that_of_the_last_row(site):
    last = SHOP.filter(user=4).select("device", "budget").row(-1, named=True)
    assert site.slate(user=4, context=last | {"unused": 1}) == site.slate(user=4)
    assert site.slate(user=4, context={"device": "tablet", "budget": 0}) != site.slate(user=4)


def test_cold_start(site, run):
    reply = site.ask(user="new", history=[3, "<b>unheard of</b>"], k=4)
    assert (len(reply["items"]), reply["fallback"], reply["unknown_items"]) == (
        4,
        False,
        ["<b>unheard of</b>"],
    )
    replies = [site.ask(user="new"), site.ask(history=[]), site.ask(user="other", history=["?"])]
    expected = lists(load(run).recommend(users=["new"]))["new"]
    assert [(reply["fallback"], items(reply)) for reply in replies] == [(True, expected)] * 3


@pytest.mark.parametrize("user", [5, "new"])
def test_filters(site, user):
    ranking = site.slate(user=user)
    assert site.slate(user=user, k=3, exclude=ranking[:2]) == ranking[2:5]
    assert site.slate(user=user, candidates=[*ranking[4:6], "unheard of"]) == ranking[4:6]


def test_a_bad_request_names_its_field(site):
    cases = [
        ({"user": 1, "k": 0}, "k"),
        ({"user": 1, "k": MAX_K + 1}, "k"),
        ({"user": 1, "kk": 3}, "kk"),
        ({"user": [1]}, "user"),
        ({"user": True}, "user"),
        ({"user": "a\0b"}, "user"),
        ({"user": 1, "page": "p" * (MAX_NAME + 1)}, "page"),
        ({"history": "abc"}, "history"),
        ({"history": [1] * (MAX_HISTORY + 1)}, "history"),
        ({"history": [{}]}, "history"),
        ({"history": [{"item": 1, "time": "soon"}]}, "history"),
        ({"history": [{"item": 1, "budget": "much"}]}, "history"),
        ({"history": [{"item": 1} | dict.fromkeys(range(99))]}, "history"),
        ({"user": 1, "exclude": [None]}, "exclude"),
        ({"user": 1, "context": {"budget": "much"}}, "context"),
    ]
    for body, field in cases:
        alone = site.post("/recommend", json=body)
        in_bulk = site.post("/recommend/bulk", json={"requests": [{"user": 1}, body]})
        assert (alone.status_code, in_bulk.status_code) == (422, 422), body
        assert alone.json()["detail"][0]["loc"][:2] == ["body", field]
        assert in_bulk.json()["detail"][0]["loc"][:4] == ["body", "requests", 1, field]
    assert site.post("/recommend/bulk", json={"requests": [{"user": 1}] * (MAX_BULK + 1)}).status_code == 422
    assert site.ok("/recommend/bulk", requests=[]) == {"replies": []}


def test_raw_bodies(site):
    statuses = {
        b'{"user": 1}': 200,  # as curl -d sends it, with no JSON Content-Type
        b"{}": 422,
        b"": 422,
        b"{\xff": 422,
        b'{"user": "\\ud800"}': 422,
        b'{"history": [{"item": 1, "reward": NaN}]}': 422,
        b" " * (MAX_BODY_BYTES + 1): 413,
    }
    assert [site.post("/recommend", content=body).status_code for body in statuses] == list(statuses.values())


def test_a_job_that_breaks_its_batch_fails_alone():
    sizes = []

    async def inverses(numbers):
        sizes.append(len(numbers))
        return [1 / number for number in numbers]

    async def together():
        return await asyncio.gather(*map(Batcher(inverses), [1, 0, 4]), return_exceptions=True)

    first, broken, last = asyncio.run(together())
    assert sizes == [3, 1, 1, 1]
    assert (first, type(broken), last) == (1, ZeroDivisionError, 0.25)


def test_openapi_describes_the_requests(site):
    def schema(path):
        return described["paths"][path]["post"]["requestBody"]["content"]["application/json"]["schema"]

    described = site.get("/openapi.json").json()
    assert schema("/recommend")["properties"]["k"]["maximum"] == MAX_K
    assert schema("/recommend/bulk")["properties"]["requests"]["items"] == schema("/recommend")
    assert "reward" in schema("/feedback")["properties"]


def test_metrics_count_lists_feedback_and_refusals(site):
    site.ask(user=1), site.ask(user="new"), site.post("/recommend", json={})
    site.tell(user=1, item=2), site.tell(user=1, item=2)
    lines = site.get("/metrics").text.splitlines()
    for name, label in [
        ("lists_total", 'source="policy"'),
        ("lists_total", 'source="fallback"'),
        ("feedback_total", 'outcome="duplicate"'),
        ("request_seconds_count", 'route="/recommend",status="422"'),
    ]:
        assert [line[-4:] for line in lines if line.startswith(f"rlrecsys_{name}") and label in line] == [
            " 1.0"
        ]
