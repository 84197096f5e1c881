"""Fitting models of the next basket."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from rlrecsys.core.batch import Batch
from rlrecsys.core.devices import accelerated
from rlrecsys.core.progress import Progress
from rlrecsys.core.seeding import at_most
from rlrecsys.core.sequences import Sequences
from rlrecsys.data.splits import Part
from rlrecsys.data.streaming import total
from rlrecsys.models.basket.embedded import BATCH, Embedded, EmbeddedConfig
from rlrecsys.models.basket.folds import folds, later_baskets, with_a_past
from rlrecsys.models.basket.habits import Habits, HabitsConfig
from rlrecsys.models.basket.purchases import (
    Purchases,
    basket_items,
    basket_shares,
    histories,
    history_lengths,
)
from rlrecsys.models.descent import EarlyStopping, descend

if TYPE_CHECKING:
    from rlrecsys.data.dataset import Dataset

HABITS_BATCH, FEWEST_UPDATES, CHECKS = 64, 200, 10
VALIDATION_BASKETS = 3000


@dataclass
class BasketExamples(Batch):
    features: Tensor  # [n, M, F] half
    shares: Tensor  # [n, M]: each candidate's part of the basket that came

    @classmethod
    @torch.no_grad()
    def at(cls, model: Habits, log: Sequences, steps: Tensor, memory: int) -> Iterator["BasketExamples"]:
        """A basket with no item among the candidates says nothing about their order, and is left out."""
        for some, purchases in histories(log, steps, memory):
            shortlist = model.shortlist(purchases)
            shares = basket_shares(log, some, shortlist.items)
            useful = shares.any(1)
            yield cls(model.features(shortlist.evidence[useful]).half(), shares[useful])

    def loss(self, model: Habits) -> Tensor:
        """Cross-entropy with each basket's shares. Its optimum ranks by expected recall."""
        moved = self.to(model.centre.device)
        return -(moved.shares * model(moved.features.float()).log_softmax(1)).sum() / max(1, len(self))


def fit_habits(
    model: Habits,
    dataset: "Dataset",
    upto: Part,
    config: HabitsConfig,
    generator: torch.Generator,
    progress: Progress,
    afresh: bool = True,
) -> None:
    """Its statistics count every basket, and its network needs only some. Unless `afresh`, only adjust."""
    log, seen, held_out = _baskets(dataset, upto)
    afresh = afresh or not model.centre.any()  # an earlier fit had nothing to learn from
    if afresh:
        gaps = log.times.diff()[seen[1:] & (log.step_users.diff() == 0)]
        model.gap.fill_(gaps[gaps > 0].median().nan_to_num())
    model.market = model.as_of(log, seen, partial(total, dataset, upto)).market
    parts = [
        examples
        for fold in folds(log, seen, config.baskets if afresh else config.baskets // 2, generator)
        for examples in BasketExamples.at(model.as_of(log, fold.known), log, fold.targets, config.memory)
    ]
    if not sum(map(len, parts)):  # nobody has come back yet, so the logits stay where they start
        if afresh:
            model.silence()
        return
    training = BasketExamples.concatenate(parts)
    del parts
    if afresh:
        model.fit_scales(training.features)
    steps = at_most(held_out, VALIDATION_BASKETS, generator)
    validation = list(BasketExamples.at(model, log, steps, config.memory))

    def validate() -> float:
        return sum(float(part.loss(model)) * len(part) for part in validation) / len(steps)

    def losses() -> Iterator[Tensor]:
        while True:
            for rows in torch.randperm(len(training), generator=generator).split(HABITS_BATCH):
                yield training[rows].loss(model)

    epoch = math.ceil(len(training) / HABITS_BATCH)
    updates = max(FEWEST_UPDATES, config.epochs * epoch) if afresh else 2 * epoch
    lr = config.lr if afresh else config.lr / 4
    _descend_to_best(model, losses(), updates, lr, validate if any(map(len, validation)) else None, progress)


def fit_embedded(
    model: Embedded,
    dataset: "Dataset",
    upto: Part,
    config: EmbeddedConfig,
    generator: torch.Generator,
    progress: Progress,
    afresh: bool = True,
) -> None:
    """Learn from the baskets in memory. Unless `afresh`, only adjust."""
    log, seen, held_out = _baskets(dataset, upto)
    model.counts = dataset.clicks(upto).float()
    steps = with_a_past(log, seen if afresh else seen & (later_baskets(log, seen) < 2))
    validation = list(histories(log, at_most(held_out, VALIDATION_BASKETS, generator), config.memory))

    def missed() -> float:
        everything, total = torch.ones_like(model.counts, dtype=torch.bool)[None], 0.0
        for some, purchases in validation:
            scores = model.rough_scores(purchases.to(everything.device), everything)
            total += float(
                basket_shares(log, some, scores.topk(min(10, scores.shape[1])).indices.cpu()).sum()
            )
        return 1 - total / min(len(held_out), VALIDATION_BASKETS)

    def losses() -> Iterator[Tensor]:
        while True:  # histories of like length share a batch, which is padded to its longest
            shuffled = steps[torch.randperm(len(steps), generator=generator)]
            lengths = history_lengths(log, shuffled, config.memory)
            batches = shuffled[lengths.argsort(stable=True)].split(BATCH)
            for number in torch.randperm(len(batches), generator=generator):
                batch = batches[number]
                purchases = Purchases.before(log, batch, config.memory).to(model.counts.device)
                yield model.loss(purchases, basket_items(log, batch).to(model.counts.device), generator)

    if len(steps):
        updates = config.updates if afresh else min(config.updates, len(steps) // BATCH + 1)
        lr = config.lr if afresh else config.lr / 2
        _descend_to_best(model, losses(), updates, lr, missed if validation else None, progress)


def _baskets(dataset: "Dataset", upto: Part) -> tuple[Sequences, Tensor, Tensor]:
    """The log, which of its baskets to learn from [S], and the steps to stop by."""
    log, seen = dataset.sequences, dataset.parts <= upto
    return log, seen, with_a_past(log, ~seen & (dataset.parts == Part.VALIDATION))


def _descend_to_best(
    model: nn.Module,
    losses: Iterator[Tensor],
    updates: int,
    lr: float,
    validate: Callable[[], float] | None,
    progress: Progress,
) -> None:
    stopping = EarlyStopping(model, validate, math.ceil(updates / CHECKS)) if validate else None
    with accelerated(model):
        report = partial(progress, "recommender")
        descend(model.parameters(), losses.__next__, updates, lr, 0.05, 20, stopping, report)
