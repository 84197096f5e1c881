"""The fast ways to number and group rows, against the plain ones."""

from dataclasses import asdict

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlrecsys.data.io.tables import read_table
from rlrecsys.data.options import DataOptions
from rlrecsys.data.schema import vocabulary
from rlrecsys.data.schema.columns import LOG
from rlrecsys.data.schema.objective import Objective
from rlrecsys.data.sessions import rows
from rlrecsys.data.sessions.baskets import arrange_baskets
from rlrecsys.data.sessions.grouping import leaders, leaders_within, stable_order
from rlrecsys.data.sessions.steps import arrange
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
@pytest.mark.parametrize("size", [0, 20, 20_000, 70_000])
def test_leaders_and_stable_order(size, run):
    keys = np.random.default_rng(0).integers(size + 1, size=size).repeat(run)
    _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
    assert np.array_equal(leaders(keys), firsts[groups])
    assert np.array_equal(stable_order(keys), keys.argsort(kind="stable"))
    lists, items = leaders(np.arange(len(keys)) // (20 * run)), keys % 9
    assert np.array_equal(leaders_within(lists, items), leaders(9 * lists + items))


@pytest.mark.parametrize("known", [[], ["7", "a", "007"], [3, 7]])
def test_many_ids_are_looked_up_like_a_few(monkeypatch, known):
    ids, wanted = vocabulary.Vocabulary(pl.Series(known)), pl.Series(["007", "b", None, "7", "7"])
    expected = ids.numbers(wanted)
    monkeypatch.setattr(vocabulary, "LONG", 1)
    assert ids.numbers(wanted).tolist() == expected.tolist()


CELLS = {
    "session": st.integers(0, 2),
    "impression": st.integers(0, 2),
    "position": st.integers(1, 3),
    "click": st.booleans(),
    "event": st.sampled_from(["view", "click", "purchase", "failed"]),
    "dwell": st.integers(0, 2),
}


@st.composite
def logs(draw):
    names = draw(st.lists(st.sampled_from(list(CELLS)), unique=True))
    cells = {name: st.none() | CELLS[name] for name in names} | dict.fromkeys(LOG.required, st.integers(0, 4))
    if draw(st.booleans()):
        cells["time"] = st.sampled_from([0, 1, 2, 9000])
    return pl.DataFrame(draw(st.lists(st.fixed_dictionaries(cells), min_size=6, max_size=30)))


@quick
@given(logs(), st.booleans())
def test_where_blocks_of_users_end_changes_no_step(log, baskets):
    table = read_table(log, LOG, DataOptions()).rows
    given = table, table["user"].to_numpy(), table["item"].to_numpy(), Objective()

    def arranged():
        slots = arrange_baskets(*given) if baskets else arrange(*given, gap=60, first_position=1)
        return {"rows": slots.rows} | asdict(slots.sequences(5, np.zeros(0)))

    expected = arranged()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rows, "BLOCK_ROWS", 4)
        for name, array in arranged().items():
            np.testing.assert_array_equal(array, expected[name], name)
