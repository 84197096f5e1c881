import json
from pathlib import Path
from zipfile import ZipFile

import pytest
import torch

import rlrecsys
from rlrecsys.cli.printing import show_results
from rlrecsys.evaluation.advice import advise, share_over
from rlrecsys.evaluation.off_policy.answers import Answer, OffPolicy
from rlrecsys.evaluation.report.page import render_report
from rlrecsys.evaluation.results import Comparison, Results
from tests.evaluation.made_results import agent_results, around, gate, ranker_results


@pytest.mark.parametrize(
    ("results", "action", "reason"),
    [
        (agent_results(), "Test first", "wins in simulation"),
        (agent_results(gate=gate(0.5)), "Ship", "more from your users than your site's own policy"),
        (agent_results(gate=gate(-0.5), horizon_days=0), "Do not ship", "less per visit"),
        (agent_results(gate=gate(-0.5)), "Test first", "wins over 14 days"),
        (agent_results(data={}), "Do not ship", "for study only"),
        (agent_results(algo="popular", gate=gate(0.5)), "Do not ship", "worse than click-greedy"),
        (ranker_results(), "Ship", "click-greedy predicts held-out clicks better than popular"),
        (ranker_results(impressions=100), "Test first", "cannot tell whether it beats your site's"),
        (ranker_results(popular=0.2), "Test first", "not shown to predict"),
        (ranker_results(algo="ease", ease=0.2), "Test first", "as well as click-greedy"),
        (ranker_results(popular=0.3), "Do not ship", "worse than popular"),
        (Results(algo="ppo", verdict="", comparisons={}), "Test first", "not scored"),
    ],
)
def test_the_report_opens_with_what_to_do(results, action, reason):
    advice = advise(results)
    assert advice.action == action
    assert reason in advice.reason
    assert f"<h1>{action}</h1>" in render_report(results)


def test_gains_are_shares_of_what_each_rival_earns(capsys):
    show_results(agent_results())
    printed = capsys.readouterr().out
    assert "Against click-greedy: +20.0% (+8.0% to +34.0%), in reward per user (simulated)" in printed
    assert "Against your site's own policy: +2.5% (-2.5% to +7.5%)" in printed
    assert "bear out 1 of the 2 effects" in printed
    lifts = {lift.rival: lift.share.mean for lift in advise(ranker_results(ease=0.16)).lifts}
    assert lifts == pytest.approx({"popular": 1, "ease": 0.25}, abs=0.05)


def test_an_undecided_gate_sets_the_forecast_beside_what_the_site_earned():
    found = OffPolicy(reward_per_visit=Answer(logged=around(7.25, 0.1)))
    guide = "your site earned 7.25 per visit, and the simulator forecasts 6.0"
    assert guide in advise(agent_results(off_policy=found, horizon_days=0)).grounds[-1]
    assert "7.25" not in str(advise(agent_results(off_policy=found)))  # the forecast is then for days


@pytest.mark.parametrize("sign", [1, -1])
def test_the_interval_of_a_share_covers_the_truth_95_times_in_100(sign):
    noise, covered = torch.Generator().manual_seed(0), []
    for shared, own in torch.randn((600, 2, 100), generator=noise):
        scores = {"new": {"reward": 3 * sign + shared + own}, "old": {"reward": sign + 1.5 * shared}}
        share = share_over(Comparison.of("", "held-out", "", scores, "old"), "new", "old")
        covered.append(share.low < 2 * sign < share.high)
    assert sum(covered) / 600 == pytest.approx(0.95, abs=0.025)


def test_the_metrics_of_released_runs_make_a_report():
    for name in ("format_1.zip", "format_1_defaults.zip"):
        with ZipFile(Path(__file__).parents[1] / "bundle" / name) as runs:
            stored = [runs.read(path) for path in runs.namelist() if path.endswith("metrics.json")]
        assert stored
        for results in map(Results.model_validate_json, stored):
            assert results.algo in advise(results).reason
            assert "How far to trust it" in render_report(results)


def test_results_in_a_notebook():
    results = agent_results()
    visits = results.table("visits")
    assert visits["policy"].to_list() == ["ltv", "untrained ltv", "click-greedy", "popular"]
    assert visits["gain"].to_list() == pytest.approx([1, 0.6, 0, -2], abs=0.2)
    assert (visits["reward per user low"] < visits["reward per user"]).all()
    assert results.table("effects")["share low"].to_list() == pytest.approx([0.6, -0.2])
    assert results.table("calibration.returns")["days"].to_list() == [1, 2, 7]
    assert results.table("off_policy")["logged"].to_list() == [0.55]
    assert results.table("trials")["lr"].to_list() == [0.00125, None]
    with pytest.raises(rlrecsys.InputError, match="did you mean 'visits'"):
        results.table("visit")
    shown = results._repr_html_()
    assert (shown.count("<table"), "<script" in shown, "Test first" in shown) == (2, False, True)


def test_results_read_as_the_json_that_the_command_prints():
    results = agent_results()
    assert dict(results) == json.loads(results.model_dump_json())
    assert (results["gain"]["estimate"], "gain" in results, "other" in results) == (0.2, True, False)
