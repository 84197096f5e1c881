import time

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from rlrecsys.bundle.storage import load
from rlrecsys.core.errors import InputError
from tests.bundle.runs import MEMORY, film_log, lists, make_run, shop_log

FILMS, SHOP = film_log(), shop_log()


@pytest.fixture(scope="module")
def films(tmp_path_factory):
    return load(make_run(tmp_path_factory.mktemp("films"), FILMS))


@pytest.mark.parametrize(
    ("log", "options"),
    [
        (FILMS, {}),
        (FILMS.drop("time"), {}),
        (SHOP, {"repeats": True, "context": ["device", "budget"]}),
        (SHOP, {"repeats": False}),
        (SHOP.drop("impression", "session"), {"repeats": False}),
        (SHOP.drop("impression", "position"), {"repeats": False}),
    ],
)
def test_known_users_get_the_slates_of_their_full_history(log, options, tmp_path):
    recommender = load(make_run(tmp_path, log, **options))
    assert_frame_equal(
        recommender.recommend(None, 5), recommender.recommend(log, 5, at=time.time()), abs_tol=1e-4
    )


def test_only_recent_steps_are_kept_where_items_may_repeat(tmp_path):
    kept = load(make_run(tmp_path, SHOP, repeats=True)).known.rows
    assert kept.group_by("user").agg(pl.col("impression").n_unique())["impression"].max() == MEMORY


def test_slates_are_ranked_personal_and_unseen(films):
    slates = films.recommend(FILMS, k=3)
    assert slates.schema == {"user": pl.String, "rank": pl.Int64, "item": pl.String, "score": pl.Float32}
    assert slates["rank"].to_list() == [1, 2, 3] * 30
    assert slates.join(FILMS, on=["user", "item"]).is_empty()
    assert slates["item"].is_in(FILMS["item"].implode()).all()
    assert len(set(map(tuple, lists(slates).values()))) > 10


def test_a_slate_does_not_depend_on_its_batch(films, monkeypatch):
    together = lists(films.recommend(FILMS))
    for user, items in together.items():
        assert lists(films.recommend(FILMS.filter(user=user))) == {user: items}
    monkeypatch.setattr("rlrecsys.data.decision_points.MAX_USERS", 7)
    assert lists(films.recommend(FILMS)) == together


def test_a_user_starts_from_the_history_given_else_the_stored_one_else_none(films):
    given = pl.DataFrame({"user": ["u5", "u6"], "item": ["007", "unheard of"]})
    slates = lists(films.recommend(given, users=["new", "u5", "u7", "u6", "u5"]))
    assert list(slates) == ["new", "u5", "u7", "u6"]
    assert slates["u5"] == lists(films.recommend(pl.DataFrame({"user": ["x"], "item": ["007"]})))["x"]
    assert slates["u7"] == lists(films.recommend(FILMS, at=time.time()))["u7"]
    assert slates["u6"] == slates["new"] != slates["u7"]


@pytest.mark.parametrize("convert", [pl.DataFrame.to_arrow, pl.DataFrame.to_pandas, pl.DataFrame.lazy])
def test_other_kinds_of_frame(films, convert):
    assert_frame_equal(films.recommend(convert(FILMS)), films.recommend(FILMS))


@pytest.mark.parametrize(
    "users", [[3, 99], np.array([3, 99]), pl.Series([3, 99]), iter([3, 99]), range(3, 100, 96)]
)
def test_integer_ids_stay_integers(users, tmp_path):
    slates = load(make_run(tmp_path, SHOP)).recommend(None, 1, users)
    assert slates["user"].to_list() == [3, 99]
    assert slates["item"].dtype == pl.Int64


def test_filters_leave_exactly_k_or_all_that_is_allowed(films):
    ranking = lists(films.recommend(None, 10**9, "new"))["new"]
    assert sorted(ranking) == sorted(FILMS["item"].unique())
    assert lists(films.recommend(None, 3, "new", exclude=[*ranking[:2], "unheard of"]))["new"] == ranking[2:5]
    few = films.recommend(None, 3, "new", candidates=ranking[5:8], exclude={ranking[6]})
    assert few["item"].to_list() == [ranking[5], ranking[7]]
    assert films.recommend(FILMS, candidates=[]).is_empty()


def test_a_result_too_large_to_hold_is_refused(films, monkeypatch):
    monkeypatch.setattr("rlrecsys.inference.arguments.MAX_SLOTS", 60)
    assert len(films.recommend(k=2)) == 60
    with pytest.raises(InputError, match=r"3 items for each of 30 users .* Lower k"):
        films.recommend(k=3)


def test_filters_for_each_user(films):
    pairs = pl.DataFrame({"user": ["b", "a", "b", "z"], "item": ["001", "002", "003", "004"]})
    slates = lists(films.recommend(None, 5, ["a", "b", "c"], candidates=pairs))
    assert {user: sorted(items) for user, items in slates.items()} == {"a": ["002"], "b": ["001", "003"]}
    slates = lists(films.recommend(None, 5, ["a", "c"], candidates=["002"], exclude=pairs))
    assert slates == {"c": ["002"]}


@pytest.mark.parametrize("algo", ["click-greedy", "popular", "random"])
def test_availability_goes_by_the_clock(algo, tmp_path):
    catalogue = tmp_path / "items.csv"
    catalogue.write_text(
        "item,available_from,available_until\n001,2200-01-01,\n002,,2001-01-01\n003,2001-01-01,\n"
    )
    recommender = load(make_run(tmp_path, FILMS, algo, items=catalogue))
    assert recommender.recommend(None, 5, "new", candidates=["001", "002", "003"])["item"].to_list() == [
        "003"
    ]


def test_a_seed_repeats_a_policy_that_samples(tmp_path):
    run = make_run(tmp_path, FILMS, "random")
    assert_frame_equal(load(run, seed=1).recommend(), load(run, seed=1).recommend())
    assert not load(run).recommend().equals(load(run).recommend())


def test_nobody_gets_an_empty_frame(films):
    for slates in (films.recommend(FILMS.clear()), films.recommend(FILMS, users=[])):
        assert slates.shape == (0, 4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"k": 0}, "k: "),
        ({"k": 2.5}, "k: "),
        ({"at": "soon"}, "at: "),
        ({"users": ["u1", None]}, "users: "),
        ({"exclude": [1.5]}, "exclude: "),
        ({"candidates": pl.DataFrame({"item": ["001"]})}, "candidates: .*'user'"),
        ({"history": ["001", "002"]}, "history: expected rows"),
        ({"history": FILMS.drop("item")}, "no column 'item'"),
    ],
)
def test_bad_arguments_are_named(films, arguments, message):
    with pytest.raises(InputError, match=message):
        films.recommend(**arguments)
