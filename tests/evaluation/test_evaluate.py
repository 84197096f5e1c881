"""From files to verdicts, exit statuses and pages."""

import json
import re
import shutil

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

import rlrecsys
from rlrecsys.cli import app
from rlrecsys.evaluation.later_log import LaterLog
from rlrecsys.evaluation.report.page import render_report

NAMES, RATES = np.array(["a", "b", "c", "d", "new"]), np.array([0.6, 0.3, 0.2, 0.1, 0.9])
TITLE = "<script>alert('a')</script>"


def written(day, items=4, users=1000):
    """Each user is shown three items at random, one at a time."""
    random, rows = np.random.default_rng(day), np.arange(3 * users)
    shown = random.integers(items, size=len(rows))
    clicks = (random.random(len(rows)) < RATES[shown]).astype(int)
    columns = {"user": rows // 3, "item": NAMES[shown], "time": 1_700_000_000 + 86_400 * day + rows}
    return pl.DataFrame(columns | {"click": clicks, "propensity": 1 / items})


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    pl.DataFrame({"item": NAMES[:4], "title": [TITLE, "B", "C", None]}).write_csv(folder / "items.csv")
    settings = {"user_model.updates": 5, "user_model.width": 8, "data.items": str(folder / "items.csv")}
    logs = {"popular": written(0), "random": written(1), "timeless": written(0).drop("time")}
    for name, log in logs.items():
        log.write_csv(folder / f"{name}.csv")
        algo = "random" if name == "random" else "popular"
        rlrecsys.train(folder / f"{name}.csv", folder / name, algo=algo, settings=settings)
    written(2).write_csv(folder / "later.csv")
    return folder


def command(*arguments):
    return CliRunner().invoke(app, ["evaluate", *map(str, arguments)])


def test_json_holds_the_estimate_and_its_interval(runs):
    found = json.loads(command(runs / "popular", "--log", runs / "later.csv", "--json").stdout)["off_policy"]
    assert 0.5 < found["low"] < 0.6 < found["high"] < 0.7
    assert found["low"] < found["estimate"] < found["high"]
    assert (found["propensities"], found["impressions"]) == ("logged", 3000)


def test_the_logging_policy_is_worth_what_it_earned(runs):
    log = written(2)
    found = rlrecsys.evaluate(runs / "random", log).off_policy
    assert (found.estimate, found.estimators["IPS"].mean) == pytest.approx((log["click"].mean(),) * 2)
    assert found.reward_per_visit.estimate == pytest.approx(3 * log["click"].mean())


def test_unknown_items_earn_for_the_logging_policy_and_bias_nothing(runs):
    log = written(2, items=5, users=3000)
    found = rlrecsys.evaluate(runs / "popular", log).off_policy
    assert found.logged.mean == pytest.approx(log["click"].mean())
    assert found.estimators["IPS"].mean == pytest.approx(5 * (log["click"] * (log["item"] == "a")).mean())


def test_a_decision_point_sees_the_kept_history_and_the_known_items_before_it(runs):
    log = pl.DataFrame({"user": [7, 5, 7, 7], "item": ["b", "d", "new", "c"], "time": 2e9 + np.arange(4)})
    (later,) = LaterLog.read([runs / "popular"], log)
    points = later.decision_points(np.array([0, 2, 3]))
    latest = later.shipped.encoder.items.gather(points.sequences.items[points.stops - 1].numpy())
    assert latest.to_list() == [written(0).filter(user=7)["item"][-1], "b", "b"]


@pytest.mark.parametrize(
    ("run", "rival", "status"),
    [("popular", "logging", 0), ("popular", "random", 0), ("random", "popular", 3), ("random", "logging", 4)],
)
def test_the_exit_status_is_the_verdict(runs, run, rival, status):
    rival = rival if rival == "logging" else runs / rival
    assert command(runs / run, "--log", runs / "later.csv", "--against", rival).exit_code == status


def test_rows_that_either_run_saw_are_left_out(runs):
    whole, alone = (
        rlrecsys.evaluate(runs / "popular", log, runs / "random")
        for log in (pl.concat(map(written, range(3))), written(2))
    )
    assert (whole.data["rows_seen_in_training"], whole.gate) == (6000, alone.gate)
    assert rlrecsys.evaluate(runs / "popular", written(1), runs / "random").gate.verdict == "cannot tell"


def test_without_times_only_new_users_count(runs):
    log = written(2, users=2000).drop("time")
    assert rlrecsys.evaluate(runs / "timeless", log).off_policy.users == 1000


def test_propensities_are_estimated_only_on_request_and_decide_nothing(runs):
    log = written(2).drop("propensity")
    assert "no propensity" in rlrecsys.evaluate(runs / "popular", log, "logging").gate.reason
    found = rlrecsys.evaluate(runs / "popular", log, "logging", estimate_propensities=True)
    assert found.off_policy.low < 0.6 < found.off_policy.high
    assert (found.off_policy.propensities, found.gate.verdict) == ("estimated", "cannot tell")
    assert "estimated propensities" in render_report(found)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"against": "logging"}, "need --log"),
        ({"by": "visits"}, "did you mean 'visit'"),
        ({"log": written(2), "against": "loging"}, "not a run"),
    ],
)
def test_a_mistake_gets_a_clear_error(runs, options, message):
    with pytest.raises(rlrecsys.InputError, match=message):
        rlrecsys.evaluate(runs / "popular", **options)


def test_a_damaged_record_of_training_is_reported(runs, tmp_path):
    run = shutil.copytree(runs / "popular", tmp_path / "run")
    (run / "seen.parquet").write_text("cut")
    with pytest.raises(rlrecsys.InputError, match=r"seen\.parquet: damaged"):
        rlrecsys.evaluate(run, written(2))


def test_the_report_stands_alone_labels_each_figure_and_keeps_text_as_text(runs):
    trials = [{"trial": TITLE, "lr": 0.00125}, {"trial": "second", "error": None}]
    results = rlrecsys.evaluate(runs / "popular").model_copy(update={"trials": trials, "curve": [(0, 1.0)]})
    assert TITLE in results.lists.examples[0].lists["popular"]
    page = render_report(results).partition("<script>")[0]
    assert "&lt;script&gt;" in page
    assert "0.00125" in page
    assert not re.search(r"\bsrc=|https?:|\bnan\b", page)
    assert page.index(results.verdict.partition(". ")[0]) < page.index("<table")
    untagged = [title for title in re.findall(r"<h[23]>(.*?)</h", page) if "tag" not in title]
    assert untagged == ["How far to trust it", "How the policy was chosen", "Can the user model be trusted?"]
