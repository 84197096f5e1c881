"""What is evaluated is what is served: five ways of asking give the same lists, for every task."""

import shutil
import time
from dataclasses import dataclass

import numpy as np
import polars as pl
import pytest
import torch
from typer.testing import CliRunner

import rlrecsys
from rlrecsys.agents.agent import AGENTS, Layout
from rlrecsys.cli import app
from rlrecsys.core.batch import Batch
from rlrecsys.core.observation import Observation
from rlrecsys.core.seeding import seeded
from rlrecsys.core.settings import nested
from rlrecsys.data.dataset import load_dataset
from rlrecsys.data.decision_points import DecisionPoints
from rlrecsys.envs.world import Response, World
from rlrecsys.evaluation.later_log import LaterLog
from rlrecsys.evaluation.off_policy.served import as_served
from rlrecsys.evaluation.rollouts import play
from rlrecsys.tasks.config import TrainConfig
from rlrecsys.tasks.slate import SlateTask
from tests.baskets.shops import SMALL_GROCER
from tests.bundle.runs import MEMORY, lists, make_run, seeded_reranker, shop_log
from tests.serving.sites import Site, items

K, DAY, PRESENT = 3, 86_400, 1_800_000_000
AGES = {  # of each visitor's earlier steps, in seconds
    "new": [],
    "in mid-visit": [90, 45],
    "back after a week": [7 * DAY + 30, 7 * DAY],
    "past the memory": [9 * DAY, *range(30 * (MEMORY + 3), 0, -30)],
}


def slate_run(run):
    log = shop_log().drop("session").with_columns(pl.col("time") + DAY * (pl.col("impression") % 100 // 3))
    return make_run(run / "run", log, seeded_reranker, repeats=False)


def default_run(run):
    """The default model and agent, whose training is cut short."""
    log = shop_log(users=90).drop("session")
    log = log.with_columns(pl.col("time") + DAY * (pl.col("impression") % 100 // 3))
    settings = {"user_model": {"updates": 20, "memory": MEMORY}, "simulator.judge_slates": 100}
    task = SlateTask(TrainConfig.parse(nested(settings, {"log": "log"})), run, dataset=load_dataset(log))
    world, method = task.simulators.training, AGENTS[task.default_method]
    with seeded(0):
        agent = method(method.config_class(), Layout.of(world), world.item_features)
    return make_run(run / "run", log, lambda dataset: task.simulators.shipped(agent))


def chain_run(run):
    rlrecsys.simulate({"world": "funnel", "items": 16, "topics": 2}, run / "log.csv", visits=200, noise=3)
    settings = {"user_model": {"updates": 20, "kinds": 2, "memory": MEMORY}, "simulator.judge_slates": 100}
    rlrecsys.train(run / "log.csv", run / "run", task="chain", algo="click-greedy", settings=settings)
    return run / "run"


def basket_run(run):
    rlrecsys.simulate(SMALL_GROCER, run / "log.csv", visits=200)
    rlrecsys.train(run / "log.csv", run / "run", algo="tifu-knn", settings={"agent.memory": MEMORY})
    return run / "run"


RUNS = [default_run, slate_run, chain_run, basket_run]


@dataclass
class Progress(Batch):
    steps: torch.Tensor


class Recorded(World):
    """One user, who goes through the steps of a visit from `first` on as the log has them."""

    def __init__(self, points, first, memory):
        super().__init__()
        self.points, self.first, self.memory = points, first, memory
        self.slate_size, self.horizon, self.item_features = K, len(points.users) - first, torch.zeros(0)

    def start(self, users, generator):
        return Progress(torch.tensor([self.first]))

    def initial_history(self, state):
        return self.points.observation(self.memory, state.steps).history

    def observe(self, state):
        return Observation(self.points.mask(state.steps), self.points.context[state.steps])

    def step(self, state, choices, generator):
        logged = self.points.sequences.history(state.steps[:, None])[:, 0]
        stays = torch.tensor([False])
        return Progress(state.steps + 1), Response.observed(
            logged.items, logged.clicks, logged.rewards, stays
        )


@pytest.mark.parametrize("make", RUNS)
def test_every_way_of_asking_gives_the_same_lists(make, tmp_path, monkeypatch):
    run, served = make(tmp_path), {}
    recommender, unserved = rlrecsys.load(run), shutil.copytree(run, tmp_path / "unserved")
    baskets, page = recommender.encoder.baskets, recommender.page(None)

    def set_clock(seconds):
        monkeypatch.setattr(time, "time", lambda: seconds)
        monkeypatch.setattr(time, "time_ns", lambda: seconds * 10**9)

    with Site(run) as site, site.service.store:
        for user, ages in AGES.items():
            for step, age in enumerate([*ages, 0]):
                set_clock(
                    PRESENT - (age * DAY // 15 if baskets and age < DAY else age)
                )  # a basket is a day's
                reply = site.ask(user=user, k=K, page=page)
                if baskets and age:
                    site.tell(user=user, item=items(reply)[step % K], event="purchase")
                else:
                    site.tell(impression=reply["impression"], item=items(reply)[step % K])
            served[user] = items(reply)
        first, second, third = site.slate(history=[], k=3, page=page)
        rules = {"filter": {"item": {"not": first}}, "pin": [{"item": third, "position": 1}]}
        steered = site.slate(history=[], k=3, page=page, **rules)
        assert steered == lists(recommender.recommend(users=["nobody"], k=3, **rules))["nobody"]
        assert (steered[0], first in steered, len(steered)) == (third, False, 3)
        assert second not in items(site.ok("/similar", item=second)) != []
    assert len(set(map(tuple, served.values()))) > 1
    set_clock(PRESENT + DAY)
    export = rlrecsys.export(run, tmp_path / "export.parquet").log
    past = export.filter(pl.col("time").dt.epoch("s") < PRESENT)

    assert lists(recommender.recommend(past, K, list(AGES), at=PRESENT)) == served

    unknown = past.head(1).with_columns(user=pl.lit("new"), item=pl.lit("unheard of"))
    pl.concat([past, unknown], how="vertical_relaxed").write_parquet(tmp_path / "past.parquet")
    arguments = [
        unserved,
        tmp_path / "past.parquet",
        "-k",
        K,
        "--at",
        PRESENT,
        "--out",
        tmp_path / "lists.parquet",
    ]
    assert CliRunner().invoke(app, ["recommend", *map(str, arguments)]).exit_code == 0
    assert lists(pl.read_parquet(tmp_path / "lists.parquet")) == served

    (later,) = LaterLog.read([run], tmp_path / "export.parquet")
    last = later.table.with_row_index().filter("click", pl.col("time") == PRESENT)
    replayed = as_served(recommender.policy, later.decision_points(last["index"].to_numpy()), K, None)
    ids = np.array(recommender.encoder.items)
    assert dict(zip(last["user"], ids[replayed].tolist(), strict=True)) == served

    for user in AGES:
        encoder = recommender.encoder
        log = encoder.encode(encoder.familiar(later.table), [user]).sequences
        points = DecisionPoints.before(torch.arange(len(log.ends)), log, encoder)
        world = Recorded(points, int(points.opens_visit.nonzero()[-1]), recommender.policy.memory)
        *_, turn = play(world, recommender.policy, 1, seed=0)
        assert ids[turn.slates.choices[0]].tolist() == served[user]


def test_the_present_is_a_given_historys_last_row_and_otherwise_the_clock(tmp_path):
    recommender = rlrecsys.load(slate_run(tmp_path))
    rows, users = recommender.known.rows, recommender.known.users
    went_on = recommender.recommend(rows)
    assert (
        lists(went_on) != lists(recommender.recommend(rows, at=time.time())) == lists(recommender.recommend())
    )
    with Site(tmp_path / "run") as site, site.service.store:
        for user in users.head(8):
            own = rows.filter(user=user)
            assert lists(recommender.recommend(own, at=own["time"].max() + 1))[user] == lists(went_on)[user]
            assert site.slate(history=own.to_dicts()) == lists(went_on)[user]
            assert site.slate(history=own.to_dicts(), at=time.time()) == lists(recommender.recommend())[user]
        assert site.post("/recommend", json={"user": 1, "at": "soon"}).status_code == 422


@pytest.mark.parametrize("trending", [True, False])
def test_new_visitors_get_recent_popularity_only_where_it_predicts_better(trending, tmp_path, monkeypatch):
    random, users = np.random.default_rng(0), np.arange(3000)
    firsts = random.integers(0, 10, len(users)) + 10 * trending * (users // 700)
    log = pl.concat(
        pl.DataFrame({"user": users, "item": item, "time": 1_700_000_000 + 600 * users + step})
        for step, item in enumerate([firsts, 60 + firsts % 10])
    )
    if not trending:  # and what is popular is never a first click
        log = pl.concat([log, log.filter(pl.col("item") >= 60).with_columns(pl.col("item", "time") + 10)])
    log.write_csv(tmp_path / "log.csv")
    rlrecsys.train(
        tmp_path / "log.csv", tmp_path / "run", algo="item-knn", settings={"user_model.updates": 3}
    )
    policy = rlrecsys.load(tmp_path / "run")
    assert policy.policy.spec.cold_start == trending
    with Site(tmp_path / "run") as site, site.service.store:
        assert site.slate(user="new") == lists(policy.recommend(users=["new"]))["new"]
        if trending:
            assert {int(item) // 10 for item in site.slate(user="new")} <= {3, 4, 6}
            for first in range(0, 1000, 250):
                site.ok("/feedback/bulk", feedback=[{"user": first + fan, "item": 5} for fan in range(250)])
            monkeypatch.setattr(type(site.service.loader), "stale", True)
            site.service.loader.follow(site.service.site).result()
            assert site.slate(user="new")[0] == "5"
