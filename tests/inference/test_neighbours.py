import numpy as np
import pytest

import rlrecsys
from rlrecsys.inference import neighbours
from tests.bundle.runs import catalogue, make_run, shop_log

ITEMS = 600


@pytest.fixture(scope="module", params=["described", "bare"])
def both(request, tmp_path_factory):
    """The same run, searched in full and through the index. Most of its items were never clicked."""
    folder = tmp_path_factory.mktemp("shop")
    table = catalogue(ITEMS) if request.param == "described" else catalogue(ITEMS).select("item")
    table.write_parquet(items := folder / "items.parquet")
    run = make_run(folder, shop_log(users=200, items=100), "popular", items=items)
    whole, indexed = rlrecsys.load(run), rlrecsys.load(run)
    assert whole.neighbours.retrieval is None
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(neighbours, "FEWEST_INDEXED", ITEMS)
        assert indexed.neighbours.retrieval
    return whole, indexed


@pytest.mark.parametrize(
    "rules",
    [
        {},
        {"filter": {"item": {"gte": 50}}},
        {"filter": {"item": [3, 4, 500]}},
        {"filter": {"item": []}},
        {"exclude": range(90)},
        {"candidates": [7, 599]},
        {"offset": 5, "pin": [{"item": 300, "position": 7}]},
    ],
)
def test_an_index_finds_the_similar_items_that_scoring_all_of_them_does(both, rules):
    exact, found = (each.similar(range(0, ITEMS, 7), **rules) for each in both)
    assert found.select("source", "rank").equals(exact.select("source", "rank"))
    assert np.allclose(found["score"], exact["score"], atol=1e-6)
    certain = exact["score"].is_unique() & (exact["score"] > 0.05)
    assert found["item"].filter(certain).equals(exact["item"].filter(certain))
