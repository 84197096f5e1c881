import pytest
import torch

from rlrecsys.evaluation.results import Comparison
from rlrecsys.evaluation.selection import select

NOISE = torch.tensor([-1.0, 1.0]).repeat(200)
"""Its interval reaches 0.098 to each side."""


def table(source="held-out", **gains):
    scores = {name: {"reward": 10 + gain + NOISE} for name, gain in gains.items()}
    return Comparison.of("", source, "", scores | {"base": {"reward": torch.full((400,), 10.0)}}, "base")


@pytest.mark.parametrize(
    ("source", "gain", "shipped"),
    [
        ("held-out", 0.05, "base"),
        ("held-out", 0.2, "rl"),
        ("simulated", 0.55, "base"),
        ("simulated", 0.7, "rl"),
    ],
)
def test_a_challenger_ships_only_on_the_lower_end_of_its_gain(source, gain, shipped):
    algo, verdict = select(table(source, rl=gain), ["rl"], "RL")
    assert algo == shipped
    assert verdict.startswith("RL wins") == (shipped == "rl")


def test_the_best_challenger_without_an_objection_ships():
    gains = table(rl=1, popular=2)
    assert select(gains, ["rl", "popular"], "RL").algo == "popular"
    assert select(gains, ["rl", "popular"], "RL", objection={"popular": "no"}.get).algo == "rl"
    assert "But it is blind." in select(gains, ["rl"], "RL", objection=lambda name: "it is blind").verdict


def test_what_was_asked_for_ships_with_an_honest_verdict():
    algo, verdict = select(table(rl=-1), ["rl"], "RL", asked="rl")
    assert algo == "rl"
    assert verdict.startswith("RL does not win")
