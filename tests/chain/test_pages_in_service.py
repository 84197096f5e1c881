"""A site whose pages each have a stock of their own."""

import shutil

import polars as pl
import pytest

import rlrecsys
from tests.serving.sites import Site, items


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder, world = tmp_path_factory.mktemp("pages"), {"world": "funnel", "items": 16, "topics": 2}
    log = rlrecsys.simulate(world, visits=300, noise=3)
    log.with_columns(item=pl.format("{} {}", "page", pl.col("item") % 8)).write_csv(folder / "log.csv")
    settings = {"user_model": {"updates": 5, "kinds": 2}, "simulator.judge_slates": 200}
    rlrecsys.train(folder / "log.csv", folder / "run", task="chain", algo="click-greedy", settings=settings)
    return folder / "run"


def pages_of(ids):
    return [item.split()[0] for item in ids]


@pytest.mark.parametrize("page", ["entrance", "item", "cart"])
def test_a_new_visitor_gets_the_pages_own_stock(page, run, tmp_path):
    reply = Site(shutil.copytree(run, tmp_path / "run")).ask(history=[], page=page, k=3)
    assert reply["fallback"]
    assert pages_of(items(reply)) == [page] * 3


def test_exploration_stays_within_the_pages_own_stock(run, tmp_path):
    reply = Site(shutil.copytree(run, tmp_path / "run"), explore=1.0).ask(user=3, page="item", k=10)
    assert pages_of(items(reply))[:8] == ["item"] * 8
    chances = [1 / left for left in range(8, 0, -1)] + [1, 1]
    assert [slot["propensity"] for slot in reply["items"]] == pytest.approx(chances)


def test_lists_for_a_whole_log_are_for_the_page_that_is_named(run):
    slates = rlrecsys.recommend(run, run.parent / "log.csv", 2, page="cart")
    assert set(pages_of(slates["item"])) == {"cart"}
