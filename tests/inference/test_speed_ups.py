"""Kept states and the index change no list."""

import numpy as np
import polars as pl
import pytest
import torch

import rlrecsys
from rlrecsys.data.dataset import load_dataset
from rlrecsys.data.options import DataOptions
from rlrecsys.inference.recommender import Recommender
from rlrecsys.models.item_index import ItemIndex
from tests.bundle.runs import MEMORY, catalogue, lists, seeded_policy, seeded_reranker, shop_log
from tests.serving.test_one_path import RUNS


@pytest.mark.parametrize("make", RUNS[:-1])
def test_a_kept_state_goes_on_with_the_new_steps_alone(make, tmp_path, monkeypatch):
    monkeypatch.setattr("rlrecsys.inference.kept_states.STATES", 40)
    kept = rlrecsys.load(run := make(tmp_path))
    rows = kept.known.rows.with_columns(step=pl.col("impression").rle_id().over("user"))
    rows = rows.filter(pl.col("user").is_in(rows.filter(step=2)["user"].unique().sort().head(9).implode()))
    follow, read = kept.policy.follow, []

    def counting(history, context, state=None):
        read.append(int(history.shown.any(2).sum(1).max()))
        return follow(history, context, state)

    monkeypatch.setattr(kept.policy, "follow", counting)
    for steps in (1, 2, 2, 3, MEMORY, MEMORY + 1, 1):
        history = rows.filter(
            pl.col("step") < steps, pl.col("session") == pl.col("session").first().over("user")
        )
        now, anew = (each.recommend(history) for each in (kept, rlrecsys.load(run)))
        assert lists(now) == lists(anew)
        assert now["score"].to_list() == pytest.approx(anew["score"].to_list(), abs=1e-4)
        if steps == 3:
            assert read == [1, 1, 1]


def test_a_state_is_never_taken_for_that_of_another_history():
    dataset = load_dataset(shop_log(), DataOptions(context=["device"]))
    policy, rows = seeded_policy(dataset), shop_log().filter(user=2)
    kept, first = Recommender(policy, dataset.encoder), pl.col("impression") == 200
    changes = {
        "item": 39 - pl.col("item"),
        "click": 0,
        "position": 4 - pl.col("position"),
        "session": "other",
    }
    kept.recommend(rows)
    for name, value in (changes | {"device": "desk"}).items():
        value = value if isinstance(value, pl.Expr) else pl.lit(value)
        other = rows.with_columns(pl.when(first).then(value).otherwise(name).alias(name))
        assert kept.recommend(other).equals(Recommender(policy, dataset.encoder).recommend(other)), name
        assert not kept.recommend(other).equals(kept.recommend(rows)), name


@pytest.mark.parametrize("share", [1, 0.5, 0.01, 0])
def test_the_index_finds_the_best_that_a_mask_allows_among_few_items(share):
    random = np.random.default_rng(0)
    centres = random.standard_normal((50, 12))
    vectors = torch.tensor(
        centres[random.integers(50, size=40_000)] + random.standard_normal((40_000, 12)) / 3
    )
    queries = torch.tensor(centres[random.integers(50, size=300)] + random.standard_normal((300, 12))).float()
    index, mask = ItemIndex(vectors.float(), queries[100:]), torch.tensor(random.random(40_000) < share)
    found = index.search(queries[:100].numpy(), 40, index.subset([mask]))
    assert mask[found[found >= 0]].all()
    assert index._budget < 10_000
    if share:
        best = (queries[:100] @ vectors.float().T).masked_fill(~mask, -torch.inf).topk(10).indices.numpy()
        assert (best[..., None] == found[:, None]).any(2).mean() >= 0.98


@pytest.mark.parametrize("build", [seeded_policy, seeded_reranker])
def test_lists_through_the_index_are_those_of_the_whole_catalogue(build, tmp_path, monkeypatch):
    monkeypatch.setattr("rlrecsys.recommenders.slate.FEWEST_INDEXED", 3000)
    catalogue(3000).write_parquet(items := tmp_path / "items.parquet")
    dataset = load_dataset(shop_log(), DataOptions(items=items, repeats=False))
    indexed, exact = (Recommender(build(dataset), dataset.encoder, dataset.table) for _ in range(2))
    for each in (indexed, exact):  # as in a real model, few items are all but sure of a click
        each.policy.model.vectors.data /= 10
        each.policy.model.effect_maps *= 5
        each.policy.refresh()
    exact.policy.spec = exact.policy.spec.model_copy(update={"indexed": False})
    assert indexed.policy.retrieval
    assert not exact.policy.retrieval
    for asked in [
        {},
        {"filter": {"shelf": 3}},
        {"filter": {"brand": {"not": "a"}}, "max_per": {"brand": 2}},
        {"candidates": [1, 2, 3]},
        {"exclude": exact.recommend(k=200).select("user", "item")},
    ]:
        expected, found = exact.recommend(**asked), indexed.recommend(**asked)
        assert len(found) == len(expected)
        assert len(found.join(expected, on=["user", "item"])) >= 0.98 * len(expected), asked
