import polars as pl
import torch

from rlrecsys.core.sequences import WIDEST
from rlrecsys.data.dataset import load_dataset


def test_a_very_wide_list_is_cut_down_but_keeps_its_clicks():
    slots = pl.int_range(pl.len()).over("impression")
    log = pl.DataFrame({"user": 0, "impression": [0] * 3 + [1] * 300})
    log = log.with_columns(item=slots, position=slots, click=slots.is_in([1, 250]))
    history = load_dataset(log).sequences.history(torch.tensor([[0, 1]]))
    assert history.items.shape == (1, 2, WIDEST)
    assert history.positions[history.clicks].tolist() == [1, 1, 250]
    assert history.positions[0, 0, :3].tolist() == [0, 1, 2]
