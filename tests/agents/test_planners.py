"""The methods for small data: each against an exact answer, and on a task that needs planning ahead."""

from itertools import permutations, product

import numpy as np
import polars as pl
import pytest
import torch
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.tree import DecisionTreeRegressor
from torch.testing import assert_close

import rlrecsys
from rlrecsys.bundle.storage import save_bundle
from rlrecsys.core.observation import NO_ITEM, History, Observation
from rlrecsys.data.dataset import Part
from rlrecsys.envs.registry import make_world
from rlrecsys.evaluation.rollouts import mean_reward
from rlrecsys.evaluation.true_world import RecommenderPolicy
from rlrecsys.inference.growth import with_items
from rlrecsys.inference.recommender import Recommender
from rlrecsys.recommenders.planning import histories
from rlrecsys.recommenders.planning.dj_mc import BINS
from rlrecsys.recommenders.planning.fqi import Experience, FqiConfig, fitted_q, new_regressor
from rlrecsys.recommenders.planning.mdp import Process
from rlrecsys.recommenders.planning.regressors import Forest, Linear
from tests.agents.fitted import fitted
from tests.data.logs import load

TREES = {"regressor": "trees", "trees": 5, "leaf": 20, "rounds": 4}
PLANNERS = [("ngram-q", {}), ("ngram-q", {"update": "sarsa"}), ("mdp", {}), ("fqi", {}), ("fqi", TREES)]


def fit(algo, dataset, **settings):
    return fitted(algo, dataset, Part.ALL, **settings)


def walks(*paths, rewards=None, **options):
    """One user for each string, who consumes its letters in one visit."""
    rows = [(user, item, time) for user, path in enumerate(paths) for time, item in enumerate(path)]
    log = pl.DataFrame(rows, ["user", "item", "time"], orient="row")
    log = log.with_columns(pl.col("time") + 10_000 * pl.col("user"))
    if rewards:
        log = log.with_columns(reward=pl.col("item").replace_strict(rewards, return_dtype=pl.Float64))
    # Someone comes much later, so that every other visit is known to have ended.
    late = log.head(1).with_columns(user=pl.lit(-1, pl.Int64), item=pl.lit("z"), time=pl.lit(10**8, pl.Int64))
    return load(pl.concat([log, late]), held_out=0, **options)


def numbers(dataset, letters):
    return dataset.encoder.item_numbers(pl.Series(list(letters)))


def best_after(policy, dataset, items, **options):
    history = pl.DataFrame({"user": "new", "item": list(items)})
    return Recommender(policy, dataset.encoder).recommend(history, **options)["item"].to_list()


@pytest.fixture(scope="module")
def bait():
    return load(rlrecsys.simulate("bait", visits=4000))


@pytest.mark.parametrize(("algo", "settings"), PLANNERS)
def test_only_planning_ahead_passes_over_the_bait(algo, settings, bait):
    """Bait pays 1 and ends the visit; five steps of the good items pay 3."""

    def earned(gamma):
        policy = RecommenderPolicy(Recommender(fit(algo, bait, gamma=gamma, **settings), bait.encoder))
        return mean_reward(make_world("bait"), policy, users=200, seed=1)

    assert earned(0.95) > 2.5
    assert earned(0) < 1.5


@pytest.mark.parametrize(("algo", "settings"), [*PLANNERS, ("dj-mc", {})])
def test_a_saved_planner_takes_new_items_and_ranks_them_last(algo, settings, bait, tmp_path):
    policy = fit(algo, bait, **settings)
    save_bundle(tmp_path, policy, bait.encoder, algo=algo)
    history = pl.DataFrame({"user": 1, "item": [2, 99]})
    grown = with_items(rlrecsys.load(tmp_path), pl.DataFrame({"item": [99]})).recommend(history)["item"]
    before = Recommender(policy, bait.encoder).recommend(history.head(1))["item"]
    assert grown[-1] == 99
    assert set(grown[:2]) == set(before[:2])


@pytest.mark.parametrize("algo", ["ngram-q", "mdp", "fqi", "dj-mc"])
def test_a_simulator_may_offer_only_the_first_items(algo, bait):
    mask = torch.tensor([[True, False, True], [False, False, False]])
    slates = fit(algo, bait).act(Observation(mask, torch.zeros(2, 0), History.empty(2)), 3)
    assert slates.choices.sort().values.tolist() == [[NO_ITEM, 0, 2], [NO_ITEM] * 3]


def test_a_log_past_the_limit_is_refused(bait, monkeypatch):
    monkeypatch.setattr(histories, "MAX_COUNTS", 2000)
    with pytest.raises(rlrecsys.InputError, match="takes 100 clicks"):
        fit("ngram-q", bait)


@pytest.mark.parametrize(("update", "choose"), [("q-learning", max), ("sarsa", np.mean)])
def test_ngram_q_matches_value_iteration_on_a_chain(update, choose):
    """From each link half of the users go on, and the others take x and leave."""
    pays = {"a": 0.1, "b": 0.2, "c": 0.3, "d": 5, "x": 1}
    dataset = walks(*["ax"] * 4, *["abx"] * 2, "abcx", "abcd", rewards=pays)
    policy = fit("ngram-q", dataset, order=1, lookahead=1, back_off=1e-6, gamma=0.9, update=update)
    onward = pays["d"]
    for state, action in ("cd", "bc", "ab"):
        worth = policy.worth(numbers(dataset, state)[None])[0, numbers(dataset, action + "x")]
        assert worth.tolist() == pytest.approx([onward, pays["x"]], rel=1e-3)
        onward = pays[state] + 0.9 * choose([onward, pays["x"]])


def test_ngram_q_uses_the_longest_state_that_it_knows():
    dataset = walks(*["acx"] * 20, *["bcy"] * 30, "d")
    policy = fit("ngram-q", dataset, back_off=1)
    assert [best_after(policy, dataset, history)[0] for history in ("ac", "bc", "dc")] == ["x", "y", "y"]


def test_word_rewards_lead_towards_the_users_keywords(tmp_path):
    """The hub h links to l and r, which say nothing themselves but lead to pages on cats and on dogs."""
    text = {"c": "cats", "d": "dogs", "C": "cats", "D": "dogs", "h": "", "l": "", "r": ""}
    pl.DataFrame({"item": text.keys(), "text": text.values()}).write_csv(tmp_path / "pages.csv")
    paths = [start + rest for start, rest in product("cd", ["hlC", "hrD"])] * 10
    dataset = walks(*paths, items=tmp_path / "pages.csv")
    policy = fit("ngram-q", dataset, words=2, lookahead=1, back_off=1)
    assert [best_after(policy, dataset, history)[0] for history in ("ch", "dh")] == ["l", "r"]
    with pytest.raises(rlrecsys.InputError, match="--items"):
        fit("ngram-q", walks(*paths), words=2)


def next_chances(policy, dataset, state, items):
    """Given that the user stays."""
    window = numbers(dataset, state)[None]
    return (policy.chances(window) / policy.stays[window[0, -1]])[0, numbers(dataset, items)].tolist()


def test_skipping_halves_the_count_for_each_item_in_between():
    dataset = walks("abcd")
    chances = next_chances(fit("mdp", dataset, order=1), dataset, "a", "bcd")
    assert chances == pytest.approx([4 / 7, 2 / 7, 1 / 7], abs=2e-3)


@pytest.mark.parametrize(
    ("clustering", "mixture", "chance"),
    [(False, False, 1), (False, True, (1 + 1 / 4) / 2), (True, False, (1 + 5 / 8) / 2)],
)
def test_clustering_and_the_mixture_borrow_from_other_states(clustering, mixture, chance):
    """State ac is like itself by 2 + 3, and like bc by 3."""
    dataset = walks("acx", *["bcy"] * 3)
    policy = fit("mdp", dataset, order=2, lookahead=1, clustering=clustering, mixture=mixture)
    assert next_chances(policy, dataset, "ac", "xy") == pytest.approx([chance, 1 - chance], abs=2e-3)


def test_the_predictors_rows_sum_to_one(bait):
    policy, windows = fit("mdp", bait), torch.tensor(list(product(range(NO_ITEM, 6), repeat=3)))
    assert_close(policy.chances(windows).sum(1), policy.stays[windows[:, -1]])


@pytest.mark.parametrize("boost", [1, 1.5, 10])
def test_policy_iteration_finds_the_best_of_all_policies(boost):
    draws = torch.rand((2, 3, 3), generator=torch.Generator().manual_seed(0)).double()
    chances = draws[0] / draws[0].sum(1, keepdim=True)
    states, successors = torch.cartesian_prod(torch.arange(3), torch.arange(3)).T
    process = Process(states, successors, chances.flatten(), draws[1].flatten())
    policies = torch.tensor(list(product(range(3), repeat=3))) + torch.tensor([0, 3, 6])
    for policy in policies:
        assert_close(process.under(policy, boost).view(3, 3).sum(1), torch.ones(3).double())
        assert_close(process.under(policy, boost)[policy], (boost * process.chances[policy]).clamp(max=1))
    values = torch.stack([process.evaluate(policy, boost, 0.9) for policy in policies])
    assert_close(process.solve(boost, 0.9), values.amax(0))
    assert torch.allclose(values, values[0]) == (boost == 1)


def test_each_round_of_fqi_with_a_table_is_a_step_of_value_iteration():
    """Action 2 is never supported, however much it pays."""
    generator = torch.Generator().manual_seed(0)
    states, actions, following = (torch.randint(size, (300,), generator=generator) for size in (4, 3, 4))
    rewards, goes_on = torch.rand(300, generator=generator) + 9 * (actions == 2), torch.arange(300) % 5 > 0
    pairs = torch.cartesian_prod(torch.arange(4.0), torch.arange(3.0)).view(4, 3, 2)
    supported = goes_on[:, None] & torch.tensor([True, True, False])
    experience = Experience(pairs[states, actions], torch.arange(300), rewards, pairs[following], supported)
    q, cells = torch.zeros(4, 3), 3 * states + actions
    for table in fitted_q(DecisionTreeRegressor(), experience, 0.9, rounds=5):
        targets = rewards + 0.9 * goes_on * q[following, :2].amax(1)
        q = (cells.bincount(targets) / cells.bincount()).view(4, 3)
        assert table.predict(pairs.flatten(0, 1).numpy()) == pytest.approx(q.flatten().numpy(), rel=1e-5)


@pytest.mark.parametrize(
    ("tensors", "regressor"),
    [(Linear(), new_regressor(FqiConfig(), 0)), (Forest(), ExtraTreesRegressor(7, random_state=0))],
)
def test_an_exported_regressor_predicts_as_scikit_learn_does(tensors, regressor):
    known, new = 5 + 3 * torch.randn((2, 200, 4), generator=torch.Generator().manual_seed(0))
    tensors.take(regressor.fit(known.numpy(), (known[:, 0] * known[:, 1]).numpy()))
    assert tensors(new).numpy() == pytest.approx(regressor.predict(new.numpy()), abs=1e-3)


def test_fqi_values_what_brings_users_back_on_a_later_day():
    """Every step is a visit of its own. Offer q pays less than p, but nobody returns after p."""
    rows = [
        (user, item, 86_400 * (user + day), {"p": 1.0, "q": 0.6}[item])
        for user in range(300)
        for day, item in enumerate("q" * (user % 6) + "p")
    ]
    dataset = load(pl.DataFrame(rows, ["user", "item", "time", "reward"], orient="row"))
    assert [best_after(fit("fqi", dataset, gamma=gamma), dataset, "q")[0] for gamma in (0, 0.9)] == ["p", "q"]


@pytest.fixture(scope="module")
def radio(tmp_path_factory):
    """Thirty songs of ten tempos, played at random, so that only a listener's own history tells anything."""
    songs = tmp_path_factory.mktemp("radio") / "songs.csv"
    pl.DataFrame({"item": range(30), "tempo": np.arange(30) // 3}).write_csv(songs)
    shuffled = np.random.default_rng(0).random((100, 30)).argsort(1)
    log = pl.DataFrame({"user": np.arange(3000) // 30, "item": shuffled.ravel()})
    return load(log, items=songs, held_out=0)


def test_dj_mc_learns_a_listeners_moves_from_the_request(radio):
    """Both have heard the same songs as often, and end on the same one."""
    policy = fit("dj-mc", radio, factors=0)
    for cycle, tempo in (([0, 12, 27], 4), ([0, 27, 12], 9)):
        assert best_after(policy, radio, [*cycle * 5, 0], exclude=cycle)[0] // 3 == tempo


def test_dj_mc_follows_the_rewards(radio):
    policy = fit("dj-mc", radio, factors=0)
    items = numbers(radio, [0, 27] * 4).view(1, -1, 1).expand(2, -1, -1)
    rewards = torch.tensor([[3.0, 0.0] * 4, [0.0, 3.0] * 4])[..., None]
    tastes, _ = policy.listen(History(items, items >= 0, rewards, 0 * items, items[..., 0] < 0))
    slow, fast = tastes.songs[:, -1, [0, BINS - 1]].T
    assert (slow > fast).tolist() == [True, False]
    assert_close(tastes.moves.sum(2), torch.ones(2, 2))


def test_exhaustive_rollouts_equal_brute_force(radio):
    policy = fit("dj-mc", radio, factors=2, pool=5, length=3, gamma=1, playlist=True)
    policy.playlists = torch.tensor(list(permutations(range(5), 3))).view(5, -1, 3)
    items = torch.randint(30, (12, 6, 1), generator=torch.Generator().manual_seed(0))
    history = History(items, items >= 0, items / 15, 0 * items, items[..., 0] < 0)
    observation = Observation((torch.arange(30) < 5).expand(12, -1), torch.zeros(12, 0), history)
    tastes, descriptors = policy.listen(history)[0], torch.arange(policy.bins.shape[1])

    def total(user, playlist):
        plays, reward = policy.bins[[*items[user, :, 0].tolist(), *playlist]], 0
        for place in range(6, len(plays)):
            moves = tastes.moves[user, descriptors, BINS * plays[:place] + plays[place]].sum(1)
            reward += tastes.songs[user, descriptors, plays[place]].sum()
            reward += policy.config.transitions * (moves / torch.arange(place, 0, -1) ** 2).sum()
        return float(reward)

    planned, greedy_is_right = policy.act(observation, 3).choices.tolist(), []
    for user, playlist in enumerate(planned):
        best = max(total(user, other) for other in permutations(range(5), 3))
        assert total(user, playlist) == pytest.approx(best, rel=1e-5)
        greedy_is_right.append(playlist[0] == max(range(5), key=lambda first: total(user, [first])))
    assert not all(greedy_is_right)
