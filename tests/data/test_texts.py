import sys
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

import rlrecsys
from rlrecsys.data.features.topics import text_features
from rlrecsys.inference.growth import with_items
from tests.agents.fitted import GENRES, ITEMS, fans


def test_titles_are_alike_by_their_words_and_not_by_their_year():
    others = [f"Film{number} ({1990 + number % 8})" for number in range(80)]
    vectors = text_features(pl.Series(["Toy Story (1995)", "Tokyo Story (1953)", *others]))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    cosines = vectors[1:] @ vectors[0]
    assert cosines[0] > 0.9 > 0.3 > cosines[1:].max()


def titles(items):
    """No two share a word."""
    return pl.DataFrame({"item": items, "title": [f"name{item} part{item}" for item in items]})


@pytest.fixture
def loads(monkeypatch):
    """The arguments with which a stand-in model, which knows each title's genre, was loaded."""
    calls = []

    def model(name, local_files_only):
        calls.append((name, local_files_only))
        return SimpleNamespace(
            encode=lambda texts, **options: np.eye(GENRES, dtype=np.float32)[
                [int(text.split("part")[1]) % GENRES for text in texts]
            ]
        )

    monkeypatch.setitem(sys.modules, "sentence_transformers", SimpleNamespace(SentenceTransformer=model))
    return calls


def train(folder):
    fans().drop("rating").write_csv(folder / "log.csv")
    titles(range(ITEMS)).write_csv(folder / "items.csv")
    settings = {"data": {"items": folder / "items.csv", "text_model": "some/model", "split": "last"}}
    rlrecsys.train(folder / "log.csv", folder / "run", settings=settings)
    return rlrecsys.load(folder / "run")


def test_a_text_model_places_new_items_and_only_training_may_download_it(loads, tmp_path):
    recommender = train(tmp_path)
    recommender.similar([0], 3)
    assert loads == [("some/model", False)]
    new = range(ITEMS, ITEMS + GENRES)
    slates = with_items(recommender, titles(new)).recommend(k=1, candidates=new).cast(pl.Int64, strict=False)
    assert (slates["item"] % GENRES == slates["user"] % GENRES).all()
    assert loads[1:] == [("some/model", True)]


def test_without_the_extra_the_error_names_it(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    with pytest.raises(rlrecsys.InputError, match=r"rlrecsys\[text\]"):
        train(tmp_path)
