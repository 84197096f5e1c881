import numpy as np
import polars as pl
import pytest
import torch
from polars.testing import assert_frame_equal

import rlrecsys
from rlrecsys.agents.shipped import FittedPolicy
from rlrecsys.core.errors import InputError
from rlrecsys.data.dataset import Part
from rlrecsys.inference.growth import with_items
from rlrecsys.recommenders.classic import combinators, ease, neighbours, similarity
from rlrecsys.recommenders.classic.base import logged_ratings
from rlrecsys.recommenders.classic.hybrid import Kind
from rlrecsys.recommenders.classic.similarity import Cosines, centred
from rlrecsys.recommenders.classic.sparse import row_means, sparse, with_values
from rlrecsys.recommenders.registry import build_policy
from tests.agents.fitted import GENRES, catalogue, dataset_of, fans, fitted, hit_rate, recommender
from tests.quick import SMALL_MODEL

METHODS = [(algo, {}) for algo in ("ease", "item-knn", "user-knn", "mf", "content")]
METHODS += [("hybrid", {"kind": kind}) for kind in Kind.__args__]
every_classic = pytest.mark.parametrize(("algo", "settings"), METHODS, ids=str)
RATINGS = np.array([[5, 3, 0, 1], [4, 0, 0, 1], [1, 1, 2, 5], [0, 1, 5, 4], [2, 4, 4, 0]], np.float32)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    catalogue().write_csv(path := tmp_path_factory.mktemp("classics") / "items.csv")
    return dataset_of(fans(), path)


def item_similarities(ratings, kind, jaccard=False):
    ratings = sparse(ratings)
    items = centred(sparse(ratings.T), kind, row_means(ratings))
    return Cosines(sparse(items.T), kind != "cosine", jaccard)(items).toarray()


@every_classic
def test_learns_reloads_and_grows(algo, settings, dataset):
    """Ten slots hold the nine unseen items of a user's genre. Chance is 0.11."""
    policy = fitted(algo, dataset, **settings)
    assert hit_rate(policy, dataset) > 0.8

    copy = build_policy(policy.spec)
    copy.load_state_dict(policy.state_dict())
    expected = recommender(policy, dataset).recommend()
    assert_frame_equal(recommender(copy, dataset).recommend(), expected)
    grown = with_items(recommender(policy, dataset), catalogue(range(100, 110)))
    assert grown.recommend(k=200, users=[0, "stranger"])["item"].len() == 98 + 110


@pytest.mark.parametrize(("algo", "settings"), [*METHODS[:5], METHODS[5], METHODS[10]], ids=str)
def test_no_history_gets_the_popular_items(algo, settings):
    log = pl.concat([fans().select("user", "item"), pl.DataFrame({"user": range(200), "item": [777] * 200})])
    dataset = dataset_of(log, split="time", held_out=0)
    best = recommender(fitted(algo, dataset, **settings), dataset).recommend(k=1, users=["stranger"])
    assert best["item"].to_list() == [777]


def test_ease_is_each_item_regressed_on_the_others(dataset):
    policy = fitted("ease", dataset, ridge=7)
    ratings = logged_ratings(dataset, dataset.parts == Part.TRAIN, "clicks").toarray()[:, policy.modelled]
    others = ratings[:, 1:]
    slopes = np.linalg.solve(others.T @ others + 7 * np.eye(99), others.T @ ratings[:, 0])
    assert policy.weights[:, 0].numpy() == pytest.approx(np.r_[0, slopes], abs=1e-5)


@pytest.mark.parametrize("jaccard", [False, True])
@pytest.mark.parametrize("kind", ["cosine", "co-rated-cosine", "pearson", "adjusted-cosine"])
def test_similarities_are_those_of_the_definitions(kind, jaccard):
    known = np.where(RATINGS > 0, RATINGS, np.nan)
    means = {"pearson": np.nanmean(known, 0), "adjusted-cosine": np.nanmean(known, 1, keepdims=True)}
    first, second = (known - means.get(kind, 0)).T[:2]
    both = ~np.isnan(first + second)
    first, second = np.nan_to_num([first, second]) if kind == "cosine" else (first[both], second[both])
    expected = first @ second / np.linalg.norm(first) / np.linalg.norm(second) * (3 / 5 if jaccard else 1)

    found = item_similarities(RATINGS, kind, jaccard)
    assert found[0, 1] == pytest.approx(expected, abs=1e-5)
    assert found == pytest.approx(found.T, abs=1e-6)
    assert np.abs(found).max() <= 1 + 1e-6


def test_shifting_one_users_ratings_leaves_adjusted_cosine_unchanged():
    shifted = RATINGS + 2 * (RATINGS > 0) * (np.arange(5) == 2)[:, None]
    before, after = (item_similarities(ratings, "adjusted-cosine") for ratings in (RATINGS, shifted))
    assert after == pytest.approx(before, abs=1e-5)
    assert item_similarities(shifted, "pearson") != pytest.approx(item_similarities(RATINGS, "pearson"))


def test_predicted_ratings_follow_the_formulas(dataset):
    ratings, everything = sparse(RATINGS), torch.ones((1, 4), dtype=torch.bool)
    config = neighbours.NeighboursConfig(neighbours=40, rank_by="rating")
    by_items = neighbours.ItemNeighbours.learned(dataset, Part.TRAIN, config, 0, ratings)
    likeness = item_similarities(RATINGS, "cosine")[2, [0, 3]]
    assert by_items.predict(ratings[[1]], everything)[0, 2] == pytest.approx(
        likeness @ [4, 1] / likeness.sum()
    )

    by_users = neighbours.UserNeighbours.learned(dataset, Part.TRAIN, config, 0, ratings)
    likeness = item_similarities(RATINGS.T, "cosine")[1, 2:]
    expected = 2.5 + likeness @ (RATINGS[2:, 2] - row_means(ratings)[2:]) / likeness.sum()
    assert by_users.predict(ratings[[1]], everything)[0, 2] == pytest.approx(expected)


@pytest.mark.parametrize("algo", ["item-knn", "user-knn"])
def test_blocks_do_not_change_the_neighbours(algo, dataset, monkeypatch):
    whole = recommender(fitted(algo, dataset, neighbours=5), dataset).recommend()
    monkeypatch.setattr(similarity, "BLOCK", 500)
    assert_frame_equal(recommender(fitted(algo, dataset, neighbours=5), dataset).recommend(), whole)


def test_content_scores_alike_what_is_alike_and_shuns_what_was_disliked(dataset):
    policy = fitted("content", dataset, form="cosine", signal="rewards")
    numbers = dataset.encoder.item_numbers(list(range(10))).numpy()
    user = sparse(([1.0, 0.2], ([0, 0], numbers[:2])), shape=(1, 100))
    scores = policy.predict(user, None)[0, numbers]
    assert scores[:GENRES].equal(scores[GENRES:])
    assert scores[0] > scores[2] > scores[1]
    assert policy.predict(with_values(user, 1), None)[0, numbers[1]] > 0
    terms = policy.profiles(user) * policy.placed_vectors[numbers]
    assert terms.sum(1).numpy() == pytest.approx(scores.numpy(), abs=1e-6)


@pytest.mark.parametrize("algo", ["content", "mf"])
def test_a_new_item_reaches_the_fans_of_its_genre(algo, dataset):
    grown = with_items(recommender(fitted(algo, dataset), dataset), catalogue(range(100, 105)))
    best = grown.recommend(k=1, candidates=range(100, 105))
    assert (best["item"] % GENRES == best["user"] % GENRES).all()


def test_all_weight_on_the_first_gives_the_first(dataset):
    hybrid = recommender(fitted("hybrid", dataset, weight=0), dataset).recommend()
    assert hybrid["item"].equals(recommender(fitted("ease", dataset), dataset).recommend()["item"])


def test_combinators_on_a_small_table():
    first, second = torch.tensor([[6.0, 5, 4, 3, 2, 1]]), torch.tensor([[0.0, 10, 50, 20, 30, 60]])
    mask = torch.arange(6)[None] > 0

    def order(scores):
        return scores.masked_fill(~mask, -9).argsort(descending=True)[0, :5].tolist()

    assert order(combinators.mixed(first, second, mask)) == [1, 5, 2, 3, 4]
    assert order(combinators.cascade(first, second, mask, 3)) == [2, 3, 1, 4, 5]
    assert order(combinators.switching(first, second, torch.tensor([True]))) == [5, 2, 4, 3, 1]
    assert order(combinators.weighted(first, second, 0.5)) == order(
        combinators.weighted(first, second / 99, 0.5)
    )


@pytest.mark.parametrize(
    ("algo", "settings", "message"),
    [
        ("ease", {}, "agent.commonest"),
        ("item-knn", {}, "--algo mf"),
        ("user-knn", {"similarity": "pearson"}, "every click of this log is worth the same"),
        ("user-knn", {"similarity": "pearson", "signal": "clicks"}, "signal must be 'rewards'"),
        ("hybrid", {"first": "eaze"}, "did you mean 'ease'"),
        ("hybrid", {"first_settings": {"rige": 1}}, "did you mean 'ridge'"),
        ("hybrid", {"kind": "meta-level", "second": "ease"}, "content or mf"),
    ],
)
def test_what_cannot_be_fitted_is_refused(algo, settings, message, monkeypatch):
    monkeypatch.setattr(ease, "MOST_ITEMS", 50)
    monkeypatch.setattr(neighbours, "MOST_PAIRS", 1000)
    with pytest.raises(InputError, match=message):
        fitted(algo, dataset_of(fans().drop("rating")), **settings)


@pytest.mark.parametrize(("algo", "settings"), [("ease", {}), ("rlrbm", {"epochs": 60, "rbm_lr": 0.1})])
def test_retraining_learns_new_items_and_keeps_the_old(algo, settings, tmp_path, monkeypatch):
    fans().write_csv(tmp_path / "log.csv")
    settings = SMALL_MODEL | {"data.split": "last", "agent": settings}
    rlrecsys.train(tmp_path / "log.csv", tmp_path / "run", algo=algo, settings=settings)
    later = fans(100, first_user=1000)
    later = pl.concat(
        [later, later.unique("user", maintain_order=True).with_columns(item=pl.col("user") % 5 + 100)]
    )
    rlrecsys.retrain(tmp_path / "run", tmp_path / "next", later)

    retrained = rlrecsys.load(tmp_path / "next")
    for candidates in (range(100, 105), range(100)):
        best = retrained.recommend(k=1, users=range(200), candidates=candidates).cast(pl.Int64)
        assert (best["item"] % GENRES == best["user"] % GENRES).mean() > 0.9

    monkeypatch.setattr(type(retrained.policy), "updated", FittedPolicy.updated)
    with pytest.raises(InputError, match="Train it again"):
        rlrecsys.retrain(tmp_path / "run", tmp_path / "refused", later)
