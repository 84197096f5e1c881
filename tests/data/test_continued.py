import polars as pl
import torch

import rlrecsys
from rlrecsys.data.continued import continued_dataset, prepared_later, split_again
from rlrecsys.data.dataset import load_dataset
from rlrecsys.inference.growth import grown_encoder
from tests.bundle.runs import shop_log

FIRST = shop_log()
LATER = shop_log(users=100).with_columns(pl.col("time") + 10**6, session=pl.col("session") + " again")


def continued(later):
    first = load_dataset(FIRST)
    encoder = grown_encoder(first.encoder, later.select("item").unique(maintain_order=True))
    rows = prepared_later(encoder, encoder.read(later), "later")
    features = torch.zeros(len(encoder.items), 0)
    return continued_dataset(encoder, first.table, rows, features, len(first.encoder.items))


def test_new_items_count_as_trained_once_training_meets_them():
    last = pl.DataFrame({"user": 0, "item": 999, "time": LATER["time"].max() + 1, "click": 1})
    dataset = continued(pl.concat([LATER.with_columns(pl.col("item") + 40), last], how="diagonal_relaxed"))
    assert len(dataset.encoder.items) == 81
    assert (dataset.trained_items, split_again(dataset).trained_items) == (40, 80)


def test_one_second_click_is_still_an_accident():
    twice = LATER.with_columns(click=pl.when(impression=0).then(1).otherwise("click"))
    assert not continued(twice).several_clicks


def test_retraining_keeps_the_embeddings(tmp_path):
    FIRST.write_csv(tmp_path / "log.csv")
    settings = {"data.embeddings": True, "user_model.updates": 2}
    rlrecsys.train(tmp_path / "log.csv", tmp_path / "run", algo="click-greedy", settings=settings)
    rlrecsys.retrain(tmp_path / "run", tmp_path / "next", LATER)
    assert all(
        rlrecsys.load(tmp_path / run).policy.spec.log_shape.item_feature_size for run in ("run", "next")
    )
