import numpy as np
import polars as pl
import pytest
import torch

from rlrecsys.data.dataset import Part
from rlrecsys.data.features.embeddings import WIDTH, item_embeddings, word_vectors
from tests.agents.fitted import GENRES, catalogue, dataset_of, fans
from tests.data.logs import cells, load, steps_of


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("u a 1 impression . / u b 1 impression . / u c 1 failed . / u a . click 9", "[A b] |"),
        ("u a 1 impression . / u b 1 impression . / u b . click 0 / u b . failed . / u a . click 9", "[A] |"),
        ("u a 1 impression . / u b 1 impression . / u b . error . / u b . play 9", "[a B] |"),
    ],
)
def test_a_failed_play_is_neither_liked_nor_disliked(rows, expected):
    dataset = load(f"user item impression event dwell / {rows}", held_out=0)
    assert steps_of(dataset) == [expected]
    assert steps_of(load(dataset.table, held_out=0)) == [expected]


def test_failed_plays_outside_lists_and_in_later_rows():
    dataset = load("user item event / u a play / u b failed / u c play / v b failed", held_out=0)
    assert steps_of(dataset) == ["A C |", ""]
    encoder = dataset.encoder
    assert not len(encoder.encode(encoder.read(cells("user item event / w a failed"))).sequences.items)


def test_items_of_one_visit_lie_together_and_visits_stay_apart():
    vectors = word_vectors(np.array([0, 1, 2, 3, 4, 5] * 3), np.arange(18) // 3, 7)
    likeness = vectors @ vectors.T
    assert likeness[0, 1] > 0.3
    assert likeness[2, 3] == pytest.approx(0, abs=1e-5)
    assert not vectors[6].any()


def test_a_cold_item_gets_the_content_embedding_of_its_twin():
    dataset = dataset_of(fans())
    metadata = np.random.default_rng(0).normal(size=(101, 8))
    metadata[100] = metadata[3]
    joined = item_embeddings(dataset.sequences, dataset.parts == Part.TRAIN, metadata)
    assert joined[100, :8] == pytest.approx(joined[3, :8])
    assert joined[3, 8:].any()
    assert not joined[100, 8:].any()
    assert (
        item_embeddings(dataset.sequences, dataset.parts == Part.TRAIN, metadata.repeat(9, 1)).shape[1]
        == WIDTH
    )


def test_embeddings_reach_the_dataset_from_training_rows_alone(tmp_path):
    catalogue().drop("genre").with_columns(price=pl.col("item") % 7).write_csv(
        items := tmp_path / "items.csv"
    )
    dataset = dataset_of(fans(), items, embeddings=True)
    genres = torch.tensor(dataset.encoder.items.cast(pl.Int64)) % GENRES
    nearest = torch.cdist(*[dataset.item_features[:, 2:]] * 2).fill_diagonal_(9).argmin(1)
    assert genres[nearest].equal(genres)

    last = pl.int_range(pl.len()).over("user") == 11
    other = dataset_of(
        fans().with_columns(item=pl.when(last).then(0).otherwise("item")), items, embeddings=True
    )
    assert other.item_features.equal(dataset.item_features)
