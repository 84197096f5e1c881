import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlrecsys.bundle.storage import load
from tests.bundle.runs import film_log, make_run
from tests.data.logs import quick

KNOWN = {f"{item:03}" for item in range(12)}
ids = st.lists(st.sampled_from([*sorted(KNOWN), "7", "unheard of"]), max_size=14)


@pytest.fixture(scope="module", params=["click-greedy", "popular", "random"])
def films(request, tmp_path_factory):
    return load(make_run(tmp_path_factory.mktemp("films"), film_log(items=12), request.param), seed=0)


@quick
@given(seen=ids, candidates=st.none() | ids, exclude=ids, k=st.integers(1, 15))
def test_a_slate_is_k_different_allowed_items_or_all_there_are(films, seen, candidates, exclude, k):
    history = pl.DataFrame({"user": ["new"] * len(seen), "item": seen})
    slate = films.recommend(history, k, users=["new"], candidates=candidates, exclude=exclude)
    allowed = KNOWN.intersection(KNOWN if candidates is None else candidates) - {*seen, *exclude}
    assert slate["rank"].to_list() == list(range(1, min(k, len(allowed)) + 1))
    assert slate["item"].is_unique().all()
    assert set(slate["item"]) <= allowed
