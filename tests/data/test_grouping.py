"""The fast ways to number and group rows, against the plain ones."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlrecsys.data import vocabulary
from rlrecsys.data.runs import leaders, stable_order
from tests.data.logs import quick

spellings = st.sampled_from(["0", "1", "2", "10", "01", "+1", "-0", "-1", "1.0", "1e1", "a", "99999999999"])


@quick
@given(st.lists(spellings, min_size=3) | st.lists(st.integers(-1, 12), min_size=3))
def test_ids_that_are_small_numbers_are_numbered_like_any_others(ids):
    expected, distinct = vocabulary.numbered(pl.Series(ids))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(vocabulary, "LONG", 1)
        numbers, counted = vocabulary.numbered(pl.Series(ids))
    assert numbers.tolist() == expected.tolist()
    assert counted.equals(distinct, check_dtypes=True)


@pytest.mark.parametrize("run", [1, 5])
@pytest.mark.parametrize("size", [0, 20, 20_000])
def test_leaders_and_stable_order(size, run):
    keys = np.random.default_rng(0).integers(size + 1, size=size).repeat(run)
    _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
    assert np.array_equal(leaders(keys), firsts[groups])
    assert np.array_equal(stable_order(keys), keys.argsort(kind="stable"))
