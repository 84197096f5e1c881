"""Each mechanism of the effects model, put to the tests in `credit`.

Effects on an item's appeal face the placebo, and the others face the instrument.
"""

from dataclasses import dataclass, replace
from itertools import islice

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, pad

from rlrecsys.core.batch import Batch
from rlrecsys.evaluation.credit import Outcomes, centred
from rlrecsys.evaluation.intervals import Estimate
from rlrecsys.models.effects.items import FIRST_TASTE, LEAVING
from rlrecsys.models.effects.likelihood import Explanation
from rlrecsys.models.effects.log import VisitLog
from rlrecsys.models.effects.model import Effect, EffectsModel

BATCH, MOST_SLOTS = 4096, 2_000_000
SLIGHTEST_ON_CLICKS, SLIGHTEST_ON_VISITS = 0.015, 0.06


@dataclass
class Slots(Batch):
    clicks: Tensor
    chances: Tensor
    users: Tensor
    strata: Tensor
    effects: Tensor  # [n, 6] in the order of `Effect`
    placebos: Tensor


@dataclass
class Steps(Batch):
    """Of whole histories, where only the `known` count. The outcomes are a leave, a return and any click."""

    happened: Tensor  # [n, 3]
    chances: Tensor  # [n, 3]
    known: Tensor  # [n, 3]
    users: Tensor
    strata: Tensor
    firsts: Tensor
    effects: Tensor  # [n, 6] of the items so far
    offered: Tensor  # [n, 6] the list's effects, those of a click by a chance that ignores the user


@torch.no_grad()
def effect_shares(
    model: EffectsModel, log: VisitLog, held_out: Tensor, generator: torch.Generator
) -> dict[Effect, Estimate]:
    """For each effect that the model found, the share that shows in the steps marked `held_out` [S]."""
    batches = islice(log.batches(BATCH, generator), MOST_SLOTS // (BATCH * (log.dataset.slate_size or 1)) + 1)
    parts = [_described(Explanation(model, histories), held_out) for histories in batches]
    slots, steps = (
        Slots.concatenate([part[0] for part in parts]),
        Steps.concatenate([part[1] for part in parts]),
    )
    shares = {}
    for effect, suspect in zip(Effect, _suspect_shares(model), strict=False):
        outcomes = Outcomes(slots.clicks, slots.chances, slots.users, slots.strata, slots.effects[:, effect])
        if outcomes.exceed(SLIGHTEST_ON_CLICKS):
            shares[effect] = outcomes.share_by_placebo(slots.placebos[:, effect], suspect)

    instruments = model.keeper.faded(_surprises(steps), steps.firsts, steps.happened[:, 0].bool())
    for column, effect in enumerate(list(Effect)[Effect.LEAVING :]):
        outcome, pair = column % 3, torch.stack([steps.effects[:, column], instruments[:, column]])
        if outcome == 2:  # a list bears on the clicks of the next step
            pair = pair.roll(1, 1)
        known = steps[rows := steps.known[:, outcome]]
        outcomes = Outcomes(
            known.happened[:, outcome], known.chances[:, outcome], known.users, known.strata, pair[0, rows]
        )
        if outcomes.exceed(SLIGHTEST_ON_VISITS):
            shares[effect] = outcomes.share_by_instrument(pair[1, rows])
    return shares


def _suspect_shares(model: EffectsModel) -> list[float]:
    """Of each effect on appeal. A lasting taste can make a click seem to raise it, and never to lower it."""
    weights = *(model.trace_gates[:2] * model.vectors.var(0)), model.repeats @ model.curves
    recent, lasting, repeats = (float(each.relu().norm() / (each.norm() + 1e-9)) for each in weights)
    # An item that is shown by a prerequisite hardly ever comes first, so it has no placebo.
    links = model.links[:, :-1]
    free = float(links[:, ~model.logger.ruled[: links.shape[1]]].norm() / (links.norm() + 1e-9))
    return [recent, lasting, 1, repeats, free, 0]


def _surprises(steps: Steps) -> Tensor:
    """What each list offered beyond the usual [n, 6].

    A user's lists may resemble each other because the site knows something of them. What showing does is then
    judged by a list against their earlier ones.
    """
    surprises = torch.stack([centred(each, steps.strata) for each in steps.offered.T], 1)
    numbers = torch.arange(len(steps))
    earlier = numbers - (numbers * steps.firsts).cummax(0).values
    for column, lists in enumerate(surprises.T[3:].clone(), 3):
        near, far = (lists * lists.roll(lag) * (earlier >= 2) for lag in (1, 2))
        if near.sum() < 3 * near.norm():
            continue
        if column == 3:
            # Divided by the share of what the site knows that lasts a step, the list before cancels it.
            usual = lists.roll(1) * (near.sum() / far.sum().clamp(min=1e-9)).clamp(1, 2)
        else:
            totals = lists.double().cumsum(0) - lists
            usual = (totals - totals[numbers - earlier]) / earlier.clamp(min=1)
        surprises[:, column] = (lists - usual) * (earlier > 0)
    return surprises


def _described(explained: Explanation, held_out: Tensor) -> tuple[Slots, Steps]:
    model, histories, after, expected = (
        explained.model,
        explained.histories,
        explained.after,
        explained.expected,
    )
    steps, counted, ends = histories.steps, held_out[histories.numbers], explained.ends
    counts = torch.stack([after.depth.clamp(max=20), after.visits.clamp(max=5)], 1)
    strata = torch.cat([counts, model.calendar.cells(histories.times)], 1)

    satiation = logsigmoid(model.looking(explained.before)) - logsigmoid(model.attentive)
    effects = pad(model.appeal_effects(explained.before, steps.items), (0, 1))
    effects[..., Effect.SATIATION] = satiation[:, None]
    backwards = replace(steps, ends=steps.ends.roll(1)).map(lambda tensor: tensor.flip(0))
    later, _ = model.keeper.along(backwards, histories.firsts.roll(-1).flip(0), model.placed_vectors)
    placebos = pad(model.appeal_effects(later, backwards.items).flip(0), (0, 1))
    rows, places = (steps.listed & counted[:, None]).nonzero(as_tuple=True)
    # An item that is hardly shown without its prerequisite can only be set against other items.
    items = steps.items[rows, places] * ~model.logger.ruled[steps.items[rows, places]]
    slots = Slots(
        steps.clicks[rows, places].float(),
        expected.clicks[rows, places],
        histories.users[rows],
        torch.cat([strata[rows], items[:, None]], 1),
        effects[rows, places],
        placebos[rows, places],
    )

    blind = model.forecast(model.keeper.blank(len(steps)), 0 * explained.situation, steps)
    rates = blind.marginal(model.prior.softmax(0)[None])
    returning = torch.zeros_like(expected.leaving).index_copy(
        0, ends, explained.back_within(histories.watched[ends])
    )
    clicking = 1 - (1 - expected.clicks).prod(1) if model.shape.several_clicks else expected.clicks.sum(1)
    weights = torch.stack([rates, steps.listed], 2).repeat_interleave(3, 2)
    return slots, Steps(
        torch.stack([steps.ends, histories.gaps.isfinite(), (steps.clicks & steps.listed).any(1)], 1).float(),
        torch.stack([expected.leaving, returning, clicking], 1),
        torch.stack([explained.leave_known, histories.watched > 0, after.depth > 1], 1)
        & torch.stack([counted, counted, counted & steps.listed.any(1)], 1),
        histories.users,
        strata,
        histories.firsts,
        after.effects,
        (weights * model.rows(steps.items)[..., LEAVING:FIRST_TASTE]).sum(1),
    )
