from itertools import permutations

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rlrecsys.core.errors import InputError
from rlrecsys.core.observation import NO_ITEM, Observation
from rlrecsys.core.policy import RandomPolicy, sampled_slates, slot_log_probabilities, top_slates
from rlrecsys.core.settings import nested
from rlrecsys.models.user.config import UserModelConfig


@given(st.lists(st.tuples(st.floats(-50, 50), st.booleans()), min_size=1, max_size=8), st.integers(1, 10))
def test_slates_hold_distinct_allowed_candidates_and_then_padding(candidates, k):
    scores, mask = (torch.tensor([column]) for column in zip(*candidates, strict=True))
    for slates in (top_slates(scores, mask, k), sampled_slates(scores, mask, k, torch.Generator())):
        filled = min(k, int(mask.sum()))
        choices = slates.choices[0].tolist()
        assert choices[filled:] == [NO_ITEM] * (k - filled)
        assert len(set(choices[:filled])) == filled
        assert mask[0, choices[:filled]].all()


def test_uniform_propensities_are_conditional_on_earlier_slots():
    seen = Observation(torch.tensor([[True, True, False, True, True]]), torch.zeros(1, 0))
    slates = RandomPolicy().act(seen, 2, torch.Generator())
    assert slates.propensities[0].tolist() == pytest.approx([1 / 4, 1 / 3])


def test_slates_are_drawn_as_often_as_their_propensities_say():
    logits, mask = torch.tensor([[0.0, 1.0, 2.0, 9.0]]), torch.tensor([[True, True, True, False]])
    drawn = sampled_slates(
        logits.expand(20_000, -1), mask.expand(20_000, -1), 2, torch.Generator().manual_seed(0)
    )
    for slate in map(torch.tensor, permutations(range(3), 2)):
        chance = slot_log_probabilities(logits, mask, slate[None]).sum().exp()
        assert (drawn.choices == slate).all(1).float().mean().item() == pytest.approx(
            chance.item(), abs=0.012
        )


def test_a_misspelt_setting_suggests_the_right_one():
    with pytest.raises(InputError, match="unknown setting 'widht'; did you mean 'width'"):
        UserModelConfig.parse({"widht": 3})


def test_dotted_settings_are_laid_over_others():
    assert nested({"a.b": 1, "a": {"d": 4}}, {"a": {"b": 0, "c": 2}}) == {"a": {"b": 1, "c": 2, "d": 4}}


@pytest.mark.parametrize("levels", [3, 500_000, 2**23])
@pytest.mark.parametrize("k", [1, 10, 120])
@pytest.mark.parametrize("width", [1600, 70_003])
def test_long_rows_are_ranked_as_by_a_plain_search_ties_and_all(levels, k, width):
    generator = torch.Generator().manual_seed(0)
    scores = torch.randint(levels, (20, width), generator=generator).float()
    scores[0, -1] = levels  # in no group
    mask = torch.rand(scores.shape, generator=generator) < torch.logspace(0, -5, 20)[:, None]
    best, choices = scores.masked_fill(~mask, -1).topk(k)
    slates = top_slates(scores, mask, k)
    assert slates.choices.equal(choices.where(best >= 0, NO_ITEM))
    assert slates.scores.equal(best.clamp(min=0))
    assert top_slates(scores[:1], mask[:1], k).choices.equal(choices[:1])  # with next to nothing masked
