"""What is caused is credited, and what merely goes together is not."""

import math

import pytest
import torch

from rlrecsys.core.observation import OUTSIDE_LIST, History
from rlrecsys.models.effects.items import LEAVING, RETURNING
from rlrecsys.models.effects.model import Effect
from tests.effects.worlds import fitted


def correlation(first, second):
    return torch.corrcoef(torch.stack([first, second]))[0, 1]


@pytest.mark.parametrize(
    ("name", "effect", "column", "sign"),
    [("quality", Effect.LEAVING, LEAVING, -1), ("retention", Effect.RETURNING, RETURNING, 1)],
)
def test_an_items_effect_on_leaving_or_returning_is_learned_and_credited(name, effect, column, sign):
    simulators, world, items = fitted(name)
    assert sign * correlation(simulators.model.placed_vectors[:, column], world._trait(name)[items]) > 0.85
    assert simulators.credits[effect] > 0.7


def test_a_prerequisite_is_learned_credited_and_on_a_new_users_short_list():
    simulators, world, items = fitted("unlocking")
    opener, dear, key = world._trait("opener")[items] > 0, world._trait("dear")[items] > 0, world.key[items]
    links, true = simulators.model.links[:-1, :-1], opener[:, None] & dear & (key[:, None] == key)
    assert links[true].mean() > 2
    assert links[~true & ~dear[:, None]].mean() < 0.05
    assert simulators.credits[Effect.FOLLOW_ON] > 0.5
    training = simulators.training
    training.retriever.size = 12
    seen = training.observe(training.start(1, torch.Generator()))
    assert opener[seen.candidates].sum() >= 2


@pytest.mark.parametrize("name", ["activity", "hours", "loyalty"])
def test_who_the_user_is_and_when_they_came_is_no_effect(name):
    credits = fitted(name)[0].credits
    assert not any(credits.get(effect) for effect in list(Effect)[Effect.LEAVING :])


def test_the_active_users_that_like_niche_items_are_expected_to_stay():
    simulators, world, items = fitted("activity")
    model, niche = simulators.model, world._trait("niche")[items] > 0
    liking = model.class_chances[:, niche].mean(1).logit() - model.class_chances[:, ~niche].mean(1).logit()
    assert correlation(liking, model.classes[:, 2]) > 0.8


def test_returns_of_held_out_users_come_as_predicted():
    curve = fitted("loyalty")[0].return_checks[1]
    assert len(curve) >= 5
    assert all(point.predicted == pytest.approx(point.observed.mean, abs=0.05) for point in curve)


def test_a_history_of_bare_items_says_who_the_user_is():
    simulators, world, items = fitted("activity")
    niche = world._trait("niche")[items] > 0
    taken = torch.stack([niche.nonzero()[:4, 0], (~niche).nonzero()[:4, 0]])[..., None]
    history = History(taken, taken >= 0, torch.ones(taken.shape), 0 * taken + OUTSIDE_LIST, taken[..., 0] < 0)
    belief = simulators.model.follow(history, torch.zeros(2, 0))
    fan, other = belief.classes.exp() @ simulators.model.class_chances[:, niche].mean(1)
    assert fan > 1.3 * other


def test_an_agent_meets_no_deadline_where_the_site_has_none():
    simulators = fitted("retention")[0]
    assert not simulators.model.capped
    assert simulators.training.world.world.deadline == math.inf
    assert simulators.held_out.deadline == simulators.model.longest_visit
    assert fitted("activity")[0].model.capped
