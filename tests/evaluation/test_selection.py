import re

import pytest
import torch

from rlrecsys.evaluation.gain import simulated_gain
from rlrecsys.evaluation.results import Comparison
from rlrecsys.evaluation.selection import select, select_simulated

NOISE = torch.tensor([-1.0, 1.0]).repeat(200)
"""Its interval reaches 0.098 to each side."""


def table(source="held-out", **gains):
    scores = {name: {"reward": 10 + gain + NOISE} for name, gain in gains.items()}
    return Comparison.of("", source, "", scores | {"base": {"reward": torch.full((400,), 10.0)}}, "base")


@pytest.mark.parametrize(("gain", "shipped"), [(0.05, "base"), (0.2, "rl")])
def test_a_challenger_ships_only_on_the_lower_end_of_its_gain(gain, shipped):
    algo, verdict = select(table(rl=gain), ["rl"], "RL")
    assert algo == shipped
    assert verdict.startswith("RL wins") == (shipped == "rl")


@pytest.mark.parametrize(
    ("gain", "doubts", "shipped"), [(0.2, [], "base"), (2, [], "rl"), (2, [(-0.1, 1)], "base")]
)
def test_a_simulated_gain_must_outlast_the_simulators_own_error(gain, doubts, shipped):
    simulated = table("simulated", rl=gain)
    claimed = simulated_gain(simulated, "rl", doubts, "")
    assert claimed.estimate == pytest.approx(gain / 10)
    assert select_simulated(simulated, "rl", claimed, "RL", None).algo == shipped


@pytest.mark.parametrize(
    ("start", "said"),
    [(0, "RL wins.*Training added .5.000 to the 10.000"), (5, "The untrained start of rl wins")],
)
def test_a_gain_is_credited_to_the_part_that_made_it(start, said):
    simulated = table("simulated", rl=5, popular=5, **{"untrained rl": start})
    verdict = select_simulated(simulated, "rl", simulated_gain(simulated, "rl", [], ""), "RL", None).verdict
    assert re.match(said, verdict)
    assert "popular does as well" in verdict


def test_a_clear_gain_over_a_baseline_that_earns_next_to_nothing_ships():
    scores = {"rl": {"reward": 10 + NOISE}, "base": {"reward": 0.001 + NOISE.roll(1)}}
    simulated = Comparison.of("", "simulated", "", scores, "base")
    assert select_simulated(simulated, "rl", simulated_gain(simulated, "rl", [], ""), "RL", None).algo == "rl"


def test_the_best_challenger_without_an_objection_ships():
    gains = table(rl=1, popular=2)
    assert select(gains, ["rl", "popular"], "RL").algo == "popular"
    assert select(gains, ["rl", "popular"], "RL", objection={"popular": "no"}.get).algo == "rl"
    assert "But it is blind." in select(gains, ["rl"], "RL", objection=lambda name: "it is blind").verdict


def test_what_was_asked_for_ships_with_an_honest_verdict():
    algo, verdict = select(table(rl=-1), ["rl"], "RL", asked="rl")
    assert algo == "rl"
    assert verdict.startswith("RL does not win")
