"""The user model, run over a batch of logged steps."""

from dataclasses import dataclass, replace
from typing import TypeVar

import torch
from torch import Tensor
from torch.nn.functional import embedding, logsigmoid

from rlrecsys.core.batch import Batch
from rlrecsys.core.observation import NO_ITEM, History
from rlrecsys.core.policy import MASKED
from rlrecsys.models.user.choice import TINY
from rlrecsys.models.user.examples import ExampleBatch
from rlrecsys.models.user.model import UserModel
from rlrecsys.models.user.scoring import Scorer
from rlrecsys.models.user.state import UserState, shifted

DISPLAY_SET = 2048
"""How many items are drawn for a constructed display set. A smaller catalogue is used whole."""
Steps = TypeVar("Steps", bound=Batch)


@dataclass
class ListLikelihoods(Batch):
    """How well the model explains each logged list, given all that was shown and done before it."""

    shown: Tensor  # [n] the log-likelihood of the list, against a uniform draw
    clicks: Tensor  # [n] the log-likelihood of its clicks, given the list
    lookers: Tensor  # [n, Z] the chance that the user is of each class and looks, given the list
    drift: Tensor  # [n] see `exposure_losses`


@dataclass
class Replayed:
    """The n target steps of a batch with the states around them. Items are numbered within the batch."""

    model: UserModel
    steps: History  # [n, K]
    before: UserState
    after: UserState
    context: Tensor
    leave_known: Tensor
    lists: ListLikelihoods | None
    items: Tensor  # [M] the catalogue numbers of the batch's items
    own_vectors: Tensor  # [M, D] the part of each vector that the item's features do not explain
    vectors: Tensor  # [M, D]
    log_weights: Tensor  # [M] how many items of the catalogue each one stands for

    @property
    def listed(self) -> Tensor:
        return self.steps.listed

    def click_log_chances(self) -> tuple[Tensor, Tensor]:
        """Of a click on each slot [n, K], and of no click: [n, 1], or with several clicks [n, K]."""
        assert self.lists is not None
        steps = self.steps
        forecast = self.model.forecast_lists(
            self.model.choice(self.before, self.context), steps.items, steps.positions, self.vectors
        )
        clicks = (forecast.chances * self.lists.lookers[:, None]).sum(2)
        refusals = 1 - (clicks if self.model.shape.several_clicks else clicks.sum(1, keepdim=True))
        return clicks.clamp(min=TINY).log().masked_fill(~self.listed, MASKED), refusals.clamp(min=TINY).log()

    def outcomes(self) -> tuple[Tensor, Tensor]:
        """What happened, shaped like `click_log_chances`. Rare double clicks share one choice."""
        clicks = (self.steps.clicks & self.listed).float()
        if self.model.shape.several_clicks:
            return clicks, (1 - clicks) * self.listed
        total = clicks.sum(1, keepdim=True)
        return clicks / total.clamp(min=1), (total == 0).float()

    def constructed_scores(self, scorer: Scorer) -> Tensor:
        return scorer(self.before, self.context).of_all(self.vectors)


def replay(
    model: UserModel,
    batch: ExampleBatch,
    features: Tensor | None = None,
    generator: torch.Generator | None = None,
) -> Replayed:
    """While the model is being fitted, `features` add to the items' own vectors."""
    outside_lists = not model.shape.has_impressions or bool(
        (batch.history.shown & ~batch.history.listed).any()
    )
    history, items, log_weights = _renumbered(batch, outside_lists, generator)
    device = model.vectors.device
    history, items, log_weights = history.to(device), items.to(device), log_weights.to(device)
    batch = batch.to(device)
    own_vectors = embedding(items, model.vectors, sparse=True)
    vectors = own_vectors if features is None else own_vectors + features[items] @ model.feature_map
    start, carry = model.tracker.blank(len(history), vectors.device)
    after, _ = model.tracker(history, vectors, start, carry)
    before = shifted(start, after)
    lists = (
        _explained(model, history, before, batch, vectors, generator) if model.shape.has_impressions else None
    )
    steps, context = _where(history, batch.targets), batch.context[batch.targets]
    before, after = _where(before, batch.targets), _where(after, batch.targets)
    return Replayed(
        model,
        steps,
        before,
        after,
        context,
        batch.leave_known,
        lists,
        items,
        own_vectors,
        vectors,
        log_weights,
    )


def _renumbered(
    batch: ExampleBatch, display_set: bool, generator: torch.Generator | None
) -> tuple[History, Tensor, Tensor]:
    """Only the batch's own items are touched, so an update costs the same whatever the catalogue's size."""
    history, catalogue = batch.history, batch.catalogue
    logged = history.items[history.shown]
    others, drawn_chance = torch.arange(catalogue * display_set), torch.tensor(1.0)
    if len(others) > DISPLAY_SET:
        others = torch.randint(catalogue, (DISPLAY_SET,), generator=generator)
        drawn_chance = -torch.tensor(-DISPLAY_SET / catalogue).expm1()
    items, numbers = torch.cat([logged, others]).unique(return_inverse=True)
    numbers = numbers[: len(logged)]
    renumbered = torch.full_like(history.items, NO_ITEM).masked_scatter(history.shown, numbers)
    log_weights = (-drawn_chance.log()).repeat(len(items)).index_fill(0, numbers, 0)
    return replace(history, items=renumbered), items, log_weights


def _explained(
    model: UserModel, history: History, states: UserState, batch: ExampleBatch, vectors: Tensor,
    generator: torch.Generator | None,
) -> ListLikelihoods:  # fmt: skip
    """Bayes' rule over the latent classes, along each window, from both the lists and the clicks."""
    assert model.exposure is not None
    present = history.shown.any(2)
    steps, before, context = _where(history, present), _where(states, present), batch.context[present]
    preference = model.choice(before, context)
    forecast = model.forecast_lists(preference, steps.items, steps.positions, vectors)
    odds = model.exposure(before, context, preference.query, model.classes.tastes, steps, vectors, generator)
    odds = odds.without(batch.unconfounded[present])
    looking, away = model.rule.log_likelihoods(forecast, steps.clicks & steps.listed)
    both = torch.logaddexp(odds.if_looking + looking, odds.if_away + away)

    evidence = both.new_zeros((*present.shape, both.shape[1])).index_put((present,), both)
    classes = (model.classes.prior + (evidence.cumsum(1) - evidence)[present]).log_softmax(1)
    lookers = classes + odds.if_looking + logsigmoid(forecast.attention)
    shown = torch.logaddexp(lookers, classes + odds.if_away + logsigmoid(-forecast.attention)).logsumexp(1)
    lists = ListLikelihoods(
        shown,
        (classes + both).logsumexp(1) - shown,
        (lookers - shown[:, None]).exp(),
        odds.drift * steps.listed.any(1),
    )
    return lists[batch.targets[present]]


def _where(batch: Steps, wanted: Tensor) -> Steps:
    """The steps marked in `wanted` [B, T]. `index_select` has a far quicker gradient than a mask."""
    rows = wanted.flatten().nonzero()[:, 0]
    return batch.map(lambda tensor: tensor.flatten(0, 1).index_select(0, rows))
