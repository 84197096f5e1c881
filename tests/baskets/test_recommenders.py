from dataclasses import replace

import polars as pl
import pytest
import torch

import rlrecsys
from rlrecsys.core.observation import NO_ITEM
from rlrecsys.core.progress import silent
from rlrecsys.data.dataset import Part
from rlrecsys.evaluation.ranking import HeldOut, basket_metrics
from rlrecsys.inference.recommender import Recommender
from rlrecsys.models.basket.folds import folds
from rlrecsys.models.basket.purchases import Purchases
from rlrecsys.recommenders.registry import method_class
from rlrecsys.tasks.basket import BasketTask
from rlrecsys.tasks.config import TrainConfig
from tests.baskets.shops import SMALL_GROCER, baskets_of, listed

QUICK = {"width": 16, "updates": 60, "lr": 0.03}
SETTINGS = {
    "frequency": {},
    "tifu-knn": {"neighbours": 20},
    "r4ba": {"width": 16},
    **dict.fromkeys(("fpmc", "dream", "r4ba-paper"), QUICK),
}


def fitted(name, dataset, upto=Part.TRAIN, **settings):
    method = method_class(name)
    return method.fit(dataset, upto, method.config_class(**SETTINGS[name] | settings), 0, silent).eval()


def last_baskets(dataset):
    return HeldOut.among(dataset.sequences, dataset.encoder, dataset.parts == Part.TEST)


@pytest.fixture(scope="module")
def grocer():
    return baskets_of(rlrecsys.simulate(SMALL_GROCER | {"errand_chance": 0}, visits=900))


def test_metrics_of_a_known_list():
    ranked, truth = torch.tensor([[1, 9, 2, NO_ITEM]]), torch.tensor([[1, 2, 3, NO_ITEM, NO_ITEM]])
    metrics = basket_metrics(ranked, truth, repeats=torch.tensor([[True, True, False, False]]))
    assert {name: float(value) for name, value in metrics.items()} == pytest.approx(
        {
            "recall@4": 2 / 3,
            "F1@4": 4 / 7,
            "NDCG@4": 0.7039,
            "HR@4": 1,
            "repeat recall": 1 / 3,
            "new recall": 1 / 3,
        },
        abs=1e-4,
    )


def test_personal_frequency_finds_the_milk_and_eggs():
    dataset = baskets_of(listed(ann="me me me me me", bob="x xy xyz xz yzn"))
    scores = last_baskets(dataset).score(fitted("frequency", dataset, Part.VALIDATION), k=2)
    assert scores["recall@2"].tolist() == scores["repeat recall"].tolist() == pytest.approx([1, 1 / 3])


def test_the_published_frequency_breaks_ties_by_first_appearance():
    dataset = baskets_of(log := listed(ann="ab c", bob="c c bc"))
    for ties, order in (("first", "abc"), ("popularity", "cba")):
        recommender = Recommender(fitted("frequency", dataset, Part.ALL, ties=ties), dataset.encoder)
        assert "".join(recommender.recommend(log, 3, users=["ann"])["item"]) == order


def test_tifu_weighs_baskets_as_by_hand():
    """Three baskets in two groups: the later group takes two."""
    dataset = baskets_of(listed(ann="a b c d"))
    policy = fitted("tifu-knn", dataset, groups=2, basket_decay=0.5, group_decay=0.1)
    vector = policy.vectors(Purchases.before(dataset.sequences, torch.tensor([3]), 9))[0]
    assert vector[dataset.encoder.item_numbers("abc")].tolist() == pytest.approx(
        [0.025 / 2, 0.25 / 2, 0.5 / 2]
    )


def test_tifu_keeps_each_users_vector_without_a_dense_row_for_any(monkeypatch):
    dataset = baskets_of(listed(ann="ab a ac", bob="c bc"))
    with monkeypatch.context() as patch:
        patch.delattr(Purchases, "totals")
        policy = fitted("tifu-knn", dataset, Part.ALL)
    log, shortest_first = dataset.sequences, torch.tensor([1, 0])
    vectors = policy.vectors(Purchases.before(log, log.step_offsets[shortest_first + 1], 9, shortest_first))
    torch.testing.assert_close(policy.by_user.times(torch.eye(3)), vectors.T)
    torch.testing.assert_close(policy.by_item.times(torch.eye(2)), vectors)


@pytest.mark.parametrize("name", SETTINGS)
def test_a_method_learns_whose_topic_is_which_and_never_reads_the_test_basket(name, grocer):
    """Everyone keeps to one of four topics, so that popularity recalls about 0.4."""
    test, log = last_baskets(grocer), grocer.sequences
    lists = test.decision_points.slates(fitted(name, grocer, Part.VALIDATION), 10)
    assert test.score_lists(lists)["recall@10"].mean() > 0.8

    hidden = (grocer.parts == Part.TEST)[log.row_steps]
    other = replace(grocer, sequences=replace(log, items=log.items.where(~hidden, 39 - log.items)))
    assert last_baskets(other).decision_points.slates(fitted(name, other, Part.VALIDATION), 10).equal(lists)


def test_ours_learns_an_interval_that_frequency_cannot():
    """Everyone takes turns between two sets of their own."""
    rows = [
        (user, day, (7 * user + 3 * (day % 2) + item) % 50)
        for user in range(60)
        for day in range(7)
        for item in range(3)
    ]
    dataset = baskets_of(pl.DataFrame(rows, ["user", "time", "item"], orient="row"))
    recalls = {
        name: last_baskets(dataset).score(fitted(name, dataset), k=3)["recall@3"].mean()
        for name in ("r4ba", "frequency")
    }
    assert recalls["r4ba"] > 0.95
    assert recalls["frequency"] < 0.7


def test_no_fold_knows_its_targets_or_what_a_user_did_after_them(grocer):
    log, seen = grocer.sequences, grocer.parts == Part.TRAIN
    every = list(folds(log, seen, 10_000, torch.Generator()))
    assert len(every) > 4
    for fold in every:
        last_known = torch.zeros(log.user_count, dtype=torch.long)
        last_known.scatter_reduce_(0, log.step_users[fold.known], fold.known.nonzero()[:, 0], "amax")
        assert (fold.targets > last_known[log.step_users[fold.targets]]).all()
        assert seen[fold.targets].all()
        assert seen[fold.known].all()


@pytest.mark.parametrize("name", ["r4ba", "r4ba-paper"])
@torch.no_grad()
def test_masking_a_purchase_equals_never_having_read_it(name, grocer):
    with torch.enable_grad():
        scorer = fitted(name, grocer).scorer
    purchases = Purchases.before(grocer.sequences, last_baskets(grocer).steps, 9)
    shortlist, masked = scorer.shortlist(purchases), torch.arange(purchases.items.shape[1]) % 3 == 1
    links, weights = scorer.links(purchases, shortlist.items), scorer.weights(purchases)
    cleaned = shortlist.evidence.without(masked.expand_as(links[:, :, 0]), links, weights)
    afresh = scorer.evidence(
        replace(purchases, items=purchases.items.where(~masked, NO_ITEM)), shortlist.items
    )
    torch.testing.assert_close(cleaned.sums, afresh.sums, atol=1e-3, rtol=1e-3)
    assert not torch.allclose(cleaned.sums, shortlist.evidence.sums, atol=0.1)


def test_a_few_huge_baskets_do_not_widen_all_the_others(monkeypatch):
    def measured(ranked, truth, repeats):
        cells.append(truth.numel())
        return basket_metrics(ranked, truth, repeats)

    users = pl.DataFrame({"user": range(3000), "item": 0})
    # Under a hundredth of the users would be outliers, whose baskets are cut short.
    wholesalers = pl.DataFrame({"user": range(-40, 0)}).join(pl.DataFrame({"item": range(500)}), how="cross")
    day, cells = pl.concat([users, wholesalers.cast(users.schema)]), []
    held_out = last_baskets(baskets_of(day.join(pl.DataFrame({"time": range(3)}), how="cross")))
    monkeypatch.setattr("rlrecsys.evaluation.ranking.basket_metrics", measured)
    recalls = held_out.score_lists(torch.zeros((3040, 1), dtype=torch.long))["recall@1"]
    assert recalls.sum() == pytest.approx(3000 + 40 / 500)
    assert sum(cells) < 3040 * 500 / 5


@pytest.mark.parametrize("base", ["r4ba", "r4ba-paper"])
def test_a_resumed_run_meets_the_same_recommender(base, grocer, tmp_path):
    def recommender(seed):
        config = TrainConfig(
            log="given", task="basket", seed=seed, agent={"base": base, "recommender": SETTINGS[base]}
        )
        return BasketTask(config, tmp_path, silent, grocer).base

    torch.testing.assert_close(recommender(0).state_dict(), recommender(1).state_dict(), atol=0, rtol=0)


def test_retraining_brings_in_a_new_item(tmp_path):
    rlrecsys.simulate(SMALL_GROCER, tmp_path / "log.csv", visits=300)
    rlrecsys.train(tmp_path / "log.csv", tmp_path / "run", algo="r4ba", settings={"agent.width": 8})
    later = pl.DataFrame({"user": range(1, 40), "item": "novelty", "time": "2025-03-01"})
    rlrecsys.retrain(tmp_path / "run", tmp_path / "next", later)
    assert "novelty" in rlrecsys.load(tmp_path / "next").recommend(users=[1])["item"]


@pytest.mark.parametrize("algo", ["r4ba", "frequency"])
def test_the_smallest_of_logs_trains(algo, tmp_path):
    (log := listed(ann="me me me", bob="xy xy xy")).write_csv(tmp_path / "log.csv")
    rlrecsys.train(tmp_path / "log.csv", tmp_path / "run", algo=algo)
    slates = rlrecsys.load(tmp_path / "run").recommend(log, 2)
    assert [set(items) for items in slates["item"].reshape((2, 2))] == [{"m", "e"}, {"x", "y"}]
