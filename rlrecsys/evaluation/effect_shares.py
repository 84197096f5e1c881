"""Each mechanism of the effects model, put to the tests in `credit`.

Effects on clicks face the placebo. Nothing follows a leave, so the others face the instrument.
"""

from dataclasses import dataclass, replace
from itertools import islice

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, pad

from rlrecsys.core.batch import Batch
from rlrecsys.evaluation.credit import Outcomes, centred
from rlrecsys.evaluation.intervals import Estimate
from rlrecsys.models.effects.items import LEAVING, RETURNING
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
    """Of whole histories, where only those `known` [n, 2] count. Each pair is of leaving and returning."""

    happened: Tensor  # [n, 2]
    chances: Tensor  # [n, 2]
    known: Tensor
    users: Tensor
    strata: Tensor
    firsts: Tensor
    effects: Tensor  # [n, 2] of the clicks so far
    offered: Tensor  # [n, 2] the list's effects, each by a chance of a click that ignores the user
    exit_hazards: Tensor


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
    for effect, effects, placebos in zip(Effect, slots.effects.T, slots.placebos.T, strict=False):
        outcomes = Outcomes(slots.clicks, slots.chances, slots.users, slots.strata, effects)
        if outcomes.exceed(SLIGHTEST_ON_CLICKS):
            shares[effect] = outcomes.share_by_placebo(placebos)

    ends = steps.happened[:, 0].bool()
    surprises = torch.stack([centred(each, steps.strata) for each in steps.offered.T], 1)
    if_shown = model.keeper.faded(surprises, steps.firsts, ends)
    # A list's own hazard is set against that of the list before, which the same user got in the same visit.
    changes = (steps.exit_hazards - steps.exit_hazards.roll(1)) * ~(steps.firsts | ends.roll(1))
    for effect, (column, effects, instruments) in {
        Effect.LEAVING: (0, steps.effects[:, 0], if_shown[:, 0]),
        Effect.EXIT_HAZARD: (0, steps.exit_hazards, changes),
        Effect.RETURNING: (1, steps.effects[:, 1], if_shown[:, 1]),
    }.items():
        known = steps[rows := steps.known[:, column]]
        outcomes = Outcomes(
            known.happened[:, column], known.chances[:, column], known.users, known.strata, effects[rows]
        )
        if outcomes.exceed(SLIGHTEST_ON_VISITS):
            shares[effect] = outcomes.share_by_instrument(instruments[rows])
    return shares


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

    # Satiation only ever lowers attention, which no lasting trait can mimic, so it needs no placebo.
    satiation = logsigmoid(model.looking(explained.before)) - logsigmoid(model.attentive)
    effects = pad(model.appeal_effects(explained.before, steps.items), (0, 1))
    effects[..., Effect.SATIATION] = satiation[:, None]
    backwards = replace(steps, ends=steps.ends.roll(1)).map(lambda tensor: tensor.flip(0))
    later, _ = model.keeper.along(backwards, histories.firsts.roll(-1).flip(0), model.placed_vectors)
    placebos = pad(model.appeal_effects(later, backwards.items).flip(0), (0, 1))
    rows, places = (steps.listed & counted[:, None]).nonzero(as_tuple=True)
    slots = Slots(
        steps.clicks[rows, places].float(),
        expected.clicks[rows, places],
        histories.users[rows],
        torch.cat([strata[rows], steps.items[rows, places, None]], 1),
        effects[rows, places],
        placebos[rows, places],
    )

    blind = model.forecast(model.keeper.blank(len(steps)), 0 * explained.situation, steps)
    rates = blind.marginal(model.prior.softmax(0)[None])
    returning = torch.zeros_like(expected.leaving).index_copy(
        0, ends, explained.back_within(histories.watched[ends])
    )
    return slots, Steps(
        torch.stack([steps.ends, histories.gaps.isfinite()], 1).float(),
        torch.stack([expected.leaving, returning], 1),
        torch.stack([explained.leave_known, histories.watched > 0], 1) & counted[:, None],
        histories.users,
        strata,
        histories.firsts,
        torch.stack([after.mood[:, 0], after.goodwill[:, 0]], 1),
        (rates[..., None] * model.rows(steps.items)[..., [LEAVING, RETURNING]]).sum(1),
        model.exit_hazard(steps),
    )
