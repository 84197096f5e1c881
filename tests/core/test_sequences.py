import polars as pl
import torch

from rlrecsys.core.sequences import WIDEST
from rlrecsys.data.dataset import load_dataset
from rlrecsys.data.options import DataOptions


def test_a_very_wide_list_is_cut_down_but_keeps_its_clicks():
    slots = pl.int_range(pl.len()).over("impression")
    log = pl.DataFrame({"user": 0, "impression": [0] * 3 + [1] * 300})
    log = log.with_columns(item=slots, position=slots, click=slots.is_in([1, 250]))
    history = load_dataset(log).sequences.history(torch.tensor([[0, 1]]))
    assert history.items.shape == (1, 2, WIDEST)
    assert history.positions[history.clicks].tolist() == [1, 1, 250]
    assert history.positions[0, 0, :3].tolist() == [0, 1, 2]


def test_each_past_step_keeps_its_own_context():
    log = pl.DataFrame({"user": 1, "item": range(20), "page": ["home", "cart"] * 10})
    sequences = load_dataset(log, DataOptions(context=("page",))).sequences
    history = sequences.history(torch.tensor([[-1, 0, 1, 2]]))
    assert history.context[0].tolist() == [[0, 0], [-0.5, 0.5], [0.5, -0.5], [-0.5, 0.5]]
    assert sequences.history(torch.zeros((3, 0), dtype=torch.long)).context.shape == (3, 0, 2)
