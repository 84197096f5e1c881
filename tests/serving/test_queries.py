import json

import polars as pl
import pytest

from rlrecsys.bundle.recommender import load
from rlrecsys.serving.messages import RecommendRequest
from rlrecsys.serving.queries import Query, answer
from tests.bundle.runs import lists, make_run, shop_log

SHOP = shop_log()


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    run = tmp_path_factory.mktemp("shop")
    pl.DataFrame({"user": range(30), "age": range(20, 50)}).write_csv(run / "users.csv")
    return load(make_run(run, SHOP, context=["device", "budget"], users=run / "users.csv", repeats=False))


def ask(recommender, *bodies):
    requests = [RecommendRequest.model_validate_json(json.dumps(body)) for body in bodies]
    return answer(recommender, [Query.of(request, recommender) for request in requests])


def slate(recommender, **body):
    return [slot["item"] for slot in ask(recommender, body)[0]["items"]]


def test_a_mixed_batch_answers_as_each_request_alone(shop):
    rows = SHOP.filter(user=7).drop("user").to_dicts()
    bodies = [
        {"user": 7},
        {"user": 7, "history": [1, "2", "unheard of"]},
        {"user": "7", "k": 3, "exclude": list(range(20))},
        {"user": 7, "history": []},
        {"history": rows, "session": "another"},
        {"history": [{"item": 1, "click": 1, "time": 5}, {"item": 2, "click": 1, "time": 5}]},
        {"user": 7, "candidates": [1, 2, 3], "context": {"device": "desk"}},
        {"user": 7, "history": [5, 6]},
        {"user": "new", "candidates": []},
        {"user": 7},
    ]

    def essence(reply):
        return [slot["item"] for slot in reply["items"]], reply["fallback"], reply["unknown_items"]

    together = ask(shop, *bodies)
    assert list(map(essence, together)) == [essence(ask(shop, body)[0]) for body in bodies]
    assert len({reply["impression"] for reply in together}) == len(bodies)


def test_item_ids_read_as_rows_of_that_user(shop):
    history = pl.DataFrame({"user": 7, "item": [4, 9, 2]})
    expected = lists(shop.recommend(history))[7]
    assert slate(shop, user=7, history=[4, 9, 2]) == expected
    assert slate(shop, user=7, history=[4, {"item": "9"}, 2]) == expected
    assert slate(shop, user=29, history=[4, 9, 2]) != expected


def test_a_session_says_whether_the_visit_goes_on(shop):
    rows = SHOP.filter(user=4).to_dicts()
    assert shop.encoder.visits_continue
    for start in ({"user": 4}, {"user": 4, "history": rows}):
        assert slate(shop, **start, session=rows[-1]["session"]) == slate(shop, **start)
        assert slate(shop, **start, session="another") != slate(shop, **start)


def test_context_replaces_that_of_the_last_row(shop):
    last = SHOP.filter(user=4).select("device", "budget").row(-1, named=True)
    assert slate(shop, user=4, context=last | {"unused": 1}) == slate(shop, user=4)
    assert slate(shop, user=4, context={"device": "tablet", "budget": 0}) != slate(shop, user=4)
