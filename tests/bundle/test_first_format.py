"""Runs that the first release wrote must answer as they did then.

`python -m tests.bundle.test_first_format FILE.zip` writes such a fixture, for each new format.
"""

import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZipFile

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import rlrecsys
from rlrecsys.core.local_ray import local_ray
from rlrecsys.recommenders.registry import BASELINES, methods
from tests.baskets.shops import SMALL_GROCER
from tests.quick import quick_settings

FIXTURE = Path(__file__).with_name("format_1.zip")


def answers(run):
    return rlrecsys.load(run, seed=0).recommend(users=[0, 1, 2], k=3)


def pytest_generate_tests(metafunc):
    with ZipFile(FIXTURE) as archive:
        metafunc.parametrize("algo", sorted({name.partition("/")[0] for name in archive.namelist()}))


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    shutil.unpack_archive(FIXTURE, folder := tmp_path_factory.mktemp("first"))
    return folder


def test_a_run_opens_and_answers_alike(algo, runs):
    assert rlrecsys.evaluate(runs / algo).algo == algo
    then, now = pl.read_parquet(runs / algo / "then.parquet"), answers(runs / algo)
    assert_frame_equal(now.drop("item"), then.drop("item"), abs_tol=1e-3)
    untied = ~pl.struct("user", pl.col("score").round(3)).is_duplicated() & (pl.col("rank") == 1)
    assert_frame_equal(now.filter(untied), then.filter(untied), abs_tol=1e-3)


if __name__ == "__main__":
    with TemporaryDirectory() as logs, TemporaryDirectory() as folder, local_ray():
        shop = rlrecsys.simulate(
            {"world": "shop", "items": 12, "slate_size": 2, "price_spread": 0.3}, visits=40
        )
        shop.with_columns(page=pl.col("impression") % 2).write_csv(f"{logs}/clicks.csv")
        rlrecsys.simulate(SMALL_GROCER, f"{logs}/purchases.csv", visits=100)
        for algo in [*methods(), *BASELINES]:
            log, run = "purchases" if algo in methods("basket") else "clicks", Path(folder, algo)
            settings = quick_settings(algo) | {"user_model.width": 4, "user_model.kinds": 2}
            if algo in methods("basket"):
                settings = quick_settings(algo)
            rlrecsys.train(f"{logs}/{log}.csv", run, algo=algo, settings=settings)
            answers(run).write_parquet(run / "then.parquet")
            for name in ("report.html", "config.json"):  # to keep the fixture small
                (run / name).unlink()
        shutil.make_archive(sys.argv[1].removesuffix(".zip"), "zip", folder)
