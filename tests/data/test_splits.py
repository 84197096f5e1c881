import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rlrecsys.data.dataset import Part
from rlrecsys.data.splits import SPLIT
from tests.data.logs import load, quick

events = st.lists(
    st.tuples(st.integers(0, 4), st.integers(0, 5), st.integers(0, 12)), min_size=1, max_size=40
)


def frame(rows):
    return pl.DataFrame(rows, schema=["user", "item", "time"], orient="row")


@quick
@given(events, st.sampled_from(["time", "last"]), st.sampled_from([0, 0.1, 0.3]))
def test_parts_never_decrease_and_items_are_numbered_by_training_alone(rows, split, held_out):
    dataset = load(frame(rows), split=split, held_out=held_out)
    sequences, parts = dataset.sequences, dataset.parts
    assert (parts.diff()[sequences.step_users.diff() == 0] >= 0).all()
    counts = sequences.items[parts == Part.TRAIN].bincount(minlength=len(dataset.encoder.items)).tolist()
    ranked = [(-count, item) for count, item in zip(counts, dataset.encoder.items, strict=True)]
    assert ranked == sorted(ranked)
    assert dataset.trained_items == np.count_nonzero(counts) > 0
    for part in SPLIT:
        assert not dataset.leave_known(part)[parts > part].any()


@quick
@given(events.filter(lambda rows: len({time for *_, time in rows}) >= 3))
def test_the_time_split_never_cuts_through_equal_times(rows):
    dataset = load(frame(rows))
    train, validation, test = (dataset.sequences.times[dataset.parts == part] for part in SPLIT)
    assert train.max() < validation.min() <= validation.max() < test.min()


@pytest.mark.parametrize("time", [range(20), [7] * 20])
def test_the_time_split_holds_out_its_share(time):
    dataset = load(pl.DataFrame({"user": 1, "item": range(20), "time": time}))
    assert dataset.parts.tolist() == [0] * 16 + [1] * 2 + [2] * 2


def test_last_holds_out_two_steps_of_users_who_have_three():
    dataset = load("user item time / 1 a 0 / 1 c 5 / 1 b 5 / 2 a 0 / 2 b 1", split="last")
    assert dataset.parts.tolist() == [0, 1, 2, 0, 0]
    assert dataset.table["item"].to_list() == ["a", "c", "b", "a", "b"]


def visits(count=4000, leave=0.25):
    lengths = np.random.default_rng(0).geometric(leave, count)
    user = np.arange(count).repeat(lengths)
    return pl.DataFrame({"user": user, "item": 0}).with_columns(step=pl.int_range(pl.len()).over("user"))


@pytest.mark.parametrize("part", Part)
def test_visits_cut_off_by_the_end_of_the_log_do_not_raise_the_leave_rate(part):
    log = visits().with_columns(time=pl.col("user") * 0.1 + pl.col("step") * 100).filter(pl.col("time") < 400)
    dataset = load(log)
    ends = dataset.sequences.ends.float()
    assert ends.mean() > 0.45
    assert ends[dataset.leave_known(part)].mean() == pytest.approx(0.25, abs=0.02)


@pytest.mark.parametrize("time", [pl.col("step"), pl.int_range(pl.len()), pl.lit(None)])
def test_a_counter_for_a_clock_keeps_nearly_all_labels(time):
    dataset = load(visits().with_columns(time=time))
    known = dataset.leave_known(Part.TRAIN)
    assert known.sum() > 0.85 * (dataset.parts == Part.TRAIN).sum()
    assert dataset.sequences.ends[known].float().mean() == pytest.approx(0.25, abs=0.02)


def test_under_last_the_step_before_a_held_out_one_tells_nothing():
    log = pl.DataFrame({"user": [1] * 5 + [2], "item": 0, "time": [0, 1, 2, 3, 4, 9000]})
    known = load(log, split="last").leave_known(Part.TRAIN)
    assert torch.equal(known, torch.tensor([True, True, False, False, False, False]))
