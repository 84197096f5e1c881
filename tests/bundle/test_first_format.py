"""Runs and a store that the first release wrote must give the lists that they gave then.

`format_1.zip` has a tiny run of each method. `format_1_defaults.zip` has runs with the default networks, one
with its store, and the top 10 of all of them. Run under a release, this file writes that release's fixtures:

    python test_first_format.py METHODS.zip DEFAULTS.zip    # METHODS.zip is kept if it exists
"""

import json
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZipFile

import numpy as np
import polars as pl
import pytest

import rlrecsys
from rlrecsys.core.local_ray import local_ray
from rlrecsys.recommenders.registry import BASELINES, methods
from tests.baskets.shops import SMALL_GROCER
from tests.quick import quick_settings
from tests.serving.sites import Site

METHODS, DEFAULTS = (Path(__file__).with_name(name) for name in ("format_1.zip", "format_1_defaults.zip"))
SERVED, DAY = "ppo-default", 86_400
FUNNEL = {"world": "funnel", "items": 40, "topics": 4}


def histories(items, listed):
    """Of one step, one visit, several visits, and more steps than any policy reads."""
    random = np.random.default_rng(0)
    rows = [
        (f"visitor {steps}", item, 1_750_000_000 + 30 * step + 7 * DAY * (step // 5), step, slot + 1, click)
        for steps in (1, 4, 12, 130)
        for step in range(steps)
        for slot, item in enumerate(random.permutation(items[: max(3, len(items) // 2)])[:2].tolist())
        for click in [int(slot == step % 3)]
    ]
    log = pl.DataFrame(rows, ["user", "item", "time", "impression", "position", "click"], orient="row")
    return log if listed else log.filter(click=1).select("user", "item", "time")


def answers(run):
    """For given histories, and for known and new users."""
    policy, items = rlrecsys.load(run, seed=0), pl.read_parquet(run / "bundle/items.parquet").to_series()
    asked = {
        "clicks": {"history": histories(items.to_list(), listed=False)},
        "record": {"users": [0, 1, "new"]},
    }
    if policy.encoder.conventions.skips is not False:
        asked["lists"] = {"history": histories(items.to_list(), listed=True)}
    return {
        f"{kind}, {user}": slate.select("item", "score").rows()
        for kind, arguments in asked.items()
        for (user,), slate in policy.recommend(**arguments).group_by("user", maintain_order=True)
    }


def served(run):
    """For users with stored feedback, in the visit of that feedback and in another."""
    site = Site(run)
    with site, site.service.store:
        return {
            f"{user}, {session}": [(slot["item"], slot["score"]) for slot in reply["items"]]
            for user in (0, 1, 2, "ann", "bob")
            for session in ("last", "next")
            for reply in [site.ask(user=user, session=session)]
        }


def assert_same_lists(now, then):
    """Items may change places only where their scores tie."""
    assert now.keys() == then.keys()
    for visitor, slate in then.items():
        items, scores = np.array([str(item) for item, _ in slate]), np.array([score for _, score in slate])
        if not np.allclose(scores, 1 / np.arange(1, len(scores) + 1)):  # as the first format's agents scored
            assert [score for _, score in now[visitor]] == pytest.approx(scores, abs=1e-3), visitor
        untied = np.isclose(scores[:, None], scores, rtol=0, atol=1e-5).sum(1) == 1
        assert np.array([str(item) for item, _ in now[visitor]])[untied].tolist() == items[untied].tolist()


def pytest_generate_tests(metafunc):
    if "name" in metafunc.fixturenames:
        with ZipFile(DEFAULTS) as archive:
            metafunc.parametrize("name", json.loads(archive.read("answers.json")))


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    for fixture in (METHODS, DEFAULTS):
        shutil.unpack_archive(fixture, folder)
    return folder


def test_a_run_opens_and_gives_the_same_top_ten(name, runs):
    assert rlrecsys.evaluate(runs / name).algo == name.removesuffix("-default")
    assert_same_lists(answers(runs / name), json.loads((runs / "answers.json").read_text())[name])


def test_a_store_opens_and_gives_the_same_top_ten(runs):
    assert_same_lists(served(runs / SERVED), json.loads((runs / "served.json").read_text()))


def write_methods(folder, logs):
    shop = rlrecsys.simulate({"world": "shop", "items": 12, "slate_size": 2, "price_spread": 0.3}, visits=40)
    shop.with_columns(page=pl.col("impression") % 2).write_csv(logs / "clicks.csv")
    rlrecsys.simulate(SMALL_GROCER, logs / "purchases.csv", visits=100)
    for algo in [*methods(), *BASELINES]:
        log, settings = "purchases.csv", quick_settings(algo)
        if algo not in methods("basket"):
            log, settings = "clicks.csv", settings | {"user_model.width": 4, "user_model.kinds": 2}
        rlrecsys.train(logs / log, folder / algo, algo=algo, settings=settings)


def write_defaults(folder, logs):
    shop = rlrecsys.simulate({"world": "shop", "items": 80, "price_spread": 0.3}, visits=600)
    shop = shop.with_columns(pl.col("user") % 300, device=pl.format("device {}", pl.col("session") % 3))
    pl.DataFrame({"item": range(80)}).with_columns(topic=pl.format("t{}", pl.col("item") % 8)).write_csv(
        logs / "items.csv"
    )
    brief = {"user_model.updates": 100, "simulator.judge_slates": 1000}
    agent = brief | {"agent.steps": 8000, "agent.validations": 2}
    for algo, log, settings in [
        ("ppo", shop, agent | {"data.items": logs / "items.csv", "data.context": ["device"]}),
        ("click-greedy", shop.filter(click=1).select("user", "item", "time"), brief),
        ("deepchain", rlrecsys.simulate(FUNNEL, visits=400), agent | {"agent.steps": 4000}),
    ]:
        log.write_parquet(logs / "log.parquet")
        rlrecsys.train(logs / "log.parquet", folder / f"{algo}-default", algo=algo, settings=settings)


def write_store(run):
    site = Site(run)
    with site, site.service.store:
        site.admin("items", items=[{"item": 1000 + topic, "topic": f"t{topic}"} for topic in range(8)])
        site.admin("block", items=site.slate(user=0)[:2], reason="recalled")
        site.admin("erase", user=2)
        for step in range(6):
            for user in (0, 1, 2, "ann"):
                reply = site.ask(user=user, k=4, session="last", context={"device": "device 1"})
                clicked = {"item": reply["items"][step % 4]["item"], "reward": 1.5} if step % 3 else {}
                site.tell(impression=reply["impression"], **clicked)
            site.tell(user="bob", session="last", item=1000 + step)


def pack(folder, fixture):
    for path in [*folder.glob("*/report.html"), *folder.glob("*/config.json")]:  # to keep it small
        path.unlink()
    shutil.make_archive(fixture.with_suffix(""), "zip", folder)


if __name__ == "__main__":
    of_methods, of_defaults = map(Path, sys.argv[1:])
    with TemporaryDirectory() as scratch, local_ray():
        tiny, full = Path(scratch, "methods"), Path(scratch, "defaults")
        if not of_methods.exists():
            write_methods(tiny, Path(scratch))
            pack(tiny, of_methods)
        shutil.unpack_archive(of_methods, tiny)
        write_defaults(full, Path(scratch))
        given = {run.name: answers(run) for run in sorted([*tiny.iterdir(), *full.iterdir()])}
        (full / "answers.json").write_text(json.dumps(given))
        write_store(full / SERVED)
        (full / "served.json").write_text(json.dumps(served(full / SERVED)))
        pack(full, of_defaults)
