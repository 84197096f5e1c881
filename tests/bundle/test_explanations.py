import json

import polars as pl
import pytest
import torch
from polars.testing import assert_frame_equal

import rlrecsys
from rlrecsys.agents.shipped import PolicySpec, ShippedPolicy
from rlrecsys.core.observation import NO_ITEM, History
from rlrecsys.core.policy import top_slates, uniform_like
from rlrecsys.data.dataset import load_dataset
from rlrecsys.inference.occlusion import SUSPECTS, left_out
from rlrecsys.inference.recommender import Recommender
from tests.bundle.runs import film_log, make_run, seeded_reranker, shop_log
from tests.serving.sites import Site

COLUMNS = ["user", "rank", "item", "score", "because", "shares", "now", "later", "masked", "path"]


class Linear(ShippedPolicy):
    """An item's score is the sum of what each past item gives it."""

    memory = 1000

    def __init__(self, weights, noise=0):
        super().__init__(PolicySpec(algo="linear", items=len(weights)))
        self.weights, self.noise, self.rows_asked = weights, noise, 0

    def act(self, observation, k, generator=None):
        history, self.rows_asked = observation.history, self.rows_asked + len(observation)
        scores = (self.weights[history.items] * history.clicks[..., None]).sum((1, 2))
        return top_slates(scores + self.noise * uniform_like(scores, generator), observation.mask, k)


def linear(gifts, items=8, kind=Linear, **options):
    """Ids are the items' numbers. `gifts` holds the weight from a past item to a recommended one."""
    encoder = load_dataset(pl.DataFrame({"user": 0, "item": range(items)})).encoder
    assert encoder.items.to_list() == list(range(items))
    weights = torch.zeros(items, items)
    for pair, weight in gifts.items():
        weights[pair] = weight
    return Recommender(kind(weights, **options), encoder, seed=0)


def past(*items):
    return pl.DataFrame({"user": "u", "item": items})


def test_the_one_active_item_of_a_linear_black_box_is_named():
    best = linear({(1, 5): 2.0}).recommend(past(0, 1, 2), 1, explain=True)
    assert best.row(0) == ("u", 1, 5, 2.0, [1], [1.0], None, None, None, None)


def test_each_item_has_its_own_reasons_and_what_held_it_back_is_not_one():
    gifts = {(0, 5): 1.0, (1, 5): 3.0, (2, 5): -1.0, (2, 6): 1.0}
    slate = linear(gifts).recommend(past(0, 1, 2), 3, explain=True)
    assert slate["because"].to_list() == [[1, 0], [2], []]
    assert slate["shares"].to_list() == [[0.75, 0.25], [1.0], []]


def test_a_repeated_item_is_one_reason():
    best = linear({(0, 5): 1.0, (1, 5): 1.5}).recommend(past(0, 1, 0), 1, explain=True)
    assert best["because"].to_list() == [[0, 1]]


def test_luck_is_no_reason():
    slate = linear({(1, 5): 9.0}, items=40, noise=1).recommend(past(0, 1, 2, 3), 10, explain=True)
    assert slate["because"].to_list() == [[1]] + [[]] * 9


def test_the_cost_is_bounded_however_long_the_history():
    recommender = linear({}, items=400)
    recommender.recommend(past(*range(390)), 5, explain=True)
    assert recommender.policy.rows_asked <= SUSPECTS + 4
    with pytest.raises(rlrecsys.InputError, match="at most 100"):
        recommender.recommend(past(1), 101, explain=True)


def test_a_step_that_is_left_out_closes_up_and_hands_on_the_end_of_its_visit():
    items = torch.tensor([[[1, NO_ITEM], [2, NO_ITEM], [3, 2], [2, 4]]])
    clicks = torch.tensor([[[1, 0], [1, 0], [1, 0], [1, 0]]]).bool()
    history = History(items, clicks, clicks.float(), 0 * items, torch.tensor([[False, True, False, True]]))
    history.times = torch.tensor([[10.0, 20, 30, 40]])
    rest = left_out(history, torch.tensor([[2]]))
    assert rest.items.tolist() == [[[NO_ITEM, NO_ITEM], [1, NO_ITEM], [3, 2], [NO_ITEM, 4]]]
    assert rest.ends.tolist() == [[False, True, False, True]]
    assert rest.times[0, 1:].tolist() == [10, 30, 40]
    assert rest.rewards.sum() == rest.clicks.sum() == 2


def test_what_a_policy_sets_aside_and_its_paths_are_named():
    class Talkative(Linear):
        def set_aside(self, observation, items):
            return observation.history.items[:, None] % 2 == items[..., None, None] % 2

        def paths(self, observation, items):
            return torch.stack([0 * items, 1 + items % 2, 0 * items + NO_ITEM], 2), ["from", "even", "odd"]

    slate = linear({(0, 5): 2.0, (0, 6): 1.0}, kind=Talkative).recommend(past(0, 1, 2, 0), 2, explain=True)
    assert slate["masked"].to_list() == [[1], [0, 2]]
    assert slate["path"].to_list() == [["from", "odd"], ["from", "even"]]


@pytest.fixture(scope="module")
def films(tmp_path_factory):
    return make_run(tmp_path_factory.mktemp("films"), film_log())


def test_explaining_changes_no_list_and_does_not_depend_on_company(films):
    recommender, users = rlrecsys.load(films), ["u11", "stranger", "u2", "u7"]
    together = recommender.recommend(users=users, k=4, explain=True)
    assert together.columns == COLUMNS
    assert_frame_equal(together[:, :4], recommender.recommend(users=users, k=4))
    alone = pl.concat(recommender.recommend(users=[user], k=4, explain=True) for user in users)
    assert together["because"].to_list() == alone["because"].to_list()
    named = set(together.filter(user="u11")["because"].explode().drop_nulls())
    assert set() < named <= set(film_log().filter(user="u11")["item"])
    for empty in ({"users": []}, {"candidates": []}):
        assert recommender.recommend(**empty, explain=True).columns == COLUMNS


def test_files_and_http_give_the_same_reasons(films, tmp_path):
    log, out = film_log().filter(user="u11"), tmp_path / "lists.csv"
    expected = rlrecsys.recommend(films, log, 3, out, explain=True, at="2099-01-01")["because"].to_list()
    assert list(map(json.loads, pl.read_csv(out)["because"])) == expected
    site = Site(films, store=str(tmp_path / "store.sqlite"), cache="state")
    asked, plain = {"user": "u11", "k": 3, "explain": True}, {"user": "u11", "k": 3}
    bulk = site.ok("/recommend/bulk", requests=[plain, asked, {"history": [], "explain": True}])["replies"]
    for reply in (site.ask(**asked), site.ask(**asked), bulk[1]):
        assert [slot["because"] for slot in reply["items"]] == expected
    assert set(bulk[0]["items"][0]) == {"item", "score", "propensity"}
    assert bulk[2]["items"][0]["because"] == []
    assert site.post("/recommend", json=asked | {"k": 101}).status_code == 422


def reranker(algo, **settings):
    dataset = load_dataset(shop_log())
    return Recommender(seeded_reranker(dataset, algo, **settings), dataset.encoder)


@pytest.mark.parametrize("algo", ["ppo", "slateq", "cascade-dqn", "slate-mdp"])
def test_an_agent_splits_the_slots_that_it_ranked(algo):
    slate = reranker(algo).recommend(shop_log().filter(user=7), 5, explain=True)
    assert slate["later"].is_finite().to_list() == [True] * 3 + [None] * 2
    assert (slate["now"][:3] > 0).all()
    assert slate["because"].list.len().sum() > 0


def test_now_and_later_add_up_to_what_the_cascade_ranked_by():
    recommender = reranker("cascade-dqn")
    agent, scores = recommender.policy.agent, []
    for weights in agent.parameters():
        weights.data.normal_(0, 0.2, generator=torch.Generator().manual_seed(0))
    act = agent.act
    agent.act = lambda *arguments: scores.append((slates := act(*arguments)).scores[0]) or slates
    slate = recommender.recommend(shop_log().filter(user=7), 3, explain=True)
    assert slate["later"].abs().min() > 0
    assert (slate["now"] + slate["later"]).to_list() == pytest.approx(scores[0].tolist(), rel=1e-3)


def test_later_is_the_critics_value_and_is_nothing_when_myopic():
    def later(gamma, value):
        recommender = reranker("ppo", gamma=gamma)
        recommender.policy.agent.state_values = lambda seen: torch.full((len(seen),), value)
        return recommender.recommend(shop_log().filter(user=7), 3, explain=True)["later"].to_numpy()

    assert later(0.9, 1.0).any()
    assert later(0.9, 2.0) == pytest.approx(2 * later(0.9, 1.0))
    assert not later(0, 1.0).any()
