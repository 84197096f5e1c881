"""Fitting the two stages.

The reranker must learn how far to trust the signals on clicks that they have not seen. So the first stage is
fitted without the latest clicks, the reranker to those, and then the first stage catches up.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from rlrecsys.core.batch import Batch
from rlrecsys.core.devices import accelerated
from rlrecsys.core.errors import InputError
from rlrecsys.core.observation import NO_ITEM
from rlrecsys.core.seeding import at_most
from rlrecsys.models.basket.folds import later_baskets, with_a_past
from rlrecsys.models.descent import EarlyStopping, descend
from rlrecsys.models.reranker import Reranker
from rlrecsys.recommenders.next_item.attention import Tokens
from rlrecsys.recommenders.next_item.clicks import ClickStream
from rlrecsys.recommenders.next_item.model import TwoStages

if TYPE_CHECKING:
    from rlrecsys.data.dataset import Dataset

Report = Callable[[float, str], None]

HELD_OUT_SHARE, FEWEST_EXAMPLES = 0.15, 20
FEWEST_UPDATES, WARM_UP = 100, 10
EPOCHS, FEWEST_EPOCHS, LONG_LOG = 10, 3, 150_000
"""Past so many clicks, each item comes more often in an epoch, and fewer epochs do."""
FORGETTING = 40
"""Weight decay times the updates of an epoch, so that a rare item's vector lasts until it comes again."""
CATCH_UP_EPOCHS, CATCH_UP_PASSES, CATCH_UP_RATE = 2, 5, 0.7
RERANKER_BATCH, RERANKER_EPOCHS, RERANKER_RATE, CHECKS = 32, 5, 4e-3, 5
SCORED_CELLS = 2**22
"""Users × items of one chunk, which keeps its scores in the processor's cache."""
SMALLEST_SHARE = 0.02
"""Of its chance by content, an item that was offered and never clicked keeps at least this."""


def fit_stages(model: TwoStages, dataset: "Dataset", seen: Tensor, report: Report) -> None:
    """Learn from the steps `seen` [S]. Random numbers come from torch's global stream."""
    log, config = dataset.sequences, model.config
    clicked = torch.zeros_like(seen).index_fill_(0, ClickStream.among(log, seen).steps, True)
    if not clicked.any():
        raise InputError(
            "no row that is left for training was clicked. Use a longer log, or another --split."
        )
    latest = _latest(dataset, seen)
    if (latest & clicked).sum() < FEWEST_EXAMPLES or not (clicked & ~latest).any():
        latest = torch.zeros_like(seen)
    clicks = ClickStream.among(log, seen & ~latest)
    model.signals.count(clicks)
    epochs = config.epochs or max(FEWEST_EPOCHS, EPOCHS * min(1, LONG_LOG / len(clicks)) ** 0.3)
    _fit_sequence(model, clicks, None, epochs, lambda done, note: report(0.6 * done, note))

    unclicked, later = model.signals.popularity.totals == 0, ClickStream.among(log, latest).items
    share = (1 + unclicked[later].sum()) / (1 + unclicked.float().mean() * len(later))
    model.discounts.fill_(1 - share.clamp(SMALLEST_SHARE, 1))
    if latest.any():
        steps = at_most((latest & clicked).nonzero()[:, 0], config.examples, torch.default_generator)
        _fit_reranker(model.reranker, Examples.at(model, dataset, steps))
        catch_up(model, dataset, seen, latest, lambda done, note: report(0.85 + 0.14 * done, note))
    report(1, "")


def catch_up(model: TwoStages, dataset: "Dataset", seen: Tensor, new: Tensor, report: Report) -> None:
    """Count the steps `seen` [S] again, and teach the sequence model those of them that are `new` to it."""
    clicks = ClickStream.among(dataset.sequences, seen)
    if new[clicks.steps].any():
        model.signals.count(clicks)
        _fit_sequence(model, clicks, new[clicks.steps], CATCH_UP_EPOCHS, report)


def _latest(dataset: "Dataset", seen: Tensor) -> Tensor:
    """The end of the steps `seen` [S], cut as the log's own split is: in time, or off each user's history."""
    log = dataset.sequences
    if dataset.cut_in_time:
        times = log.times[seen]
        return seen & (log.times > times.kthvalue(math.ceil((1 - HELD_OUT_SHARE) * len(times))).values)
    steps = with_a_past(log, seen)
    newest_first = (later_baskets(log, seen)[steps] + torch.rand(len(steps), dtype=torch.double)).argsort()
    return torch.zeros_like(seen).index_fill_(
        0, steps[newest_first[: int(HELD_OUT_SHARE * seen.sum())]], True
    )


def _fit_sequence(
    model: TwoStages, clicks: ClickStream, new: Tensor | None, epochs: float, report: Report
) -> None:
    """With `new` [R], it reads only the rows that hold such a click, and as many against forgetting."""
    sequence, length = model.signals.sequence, min(model.config.length, len(clicks))
    tokens = Tokens(clicks.items, clicks.rewards, clicks.times * model.timed, clicks.users)
    row_count = math.ceil(len(clicks) / length)
    batch = min(128, max(32, row_count // 300))

    def starts() -> Tensor:
        """Of rows that cover the log once, cut at other places each time."""
        firsts = int(torch.randint(length, ())) + length * torch.randperm(row_count)
        if new is None:
            return firsts
        fresh = new[(firsts[:, None] + 1 + torch.arange(length)) % len(clicks)].any(1)
        kept = firsts[fresh | ((~fresh).cumsum(0) <= fresh.sum())]
        return kept[torch.randperm(len(kept))]

    def losses(device: torch.device) -> Iterator[Tensor]:
        while True:
            rows = starts()
            for firsts in rows.tensor_split(math.ceil(len(rows) / batch)):
                places = (firsts[:, None] + torch.arange(length + 1)) % len(clicks)
                context = clicks.log.context[clicks.steps[places]]
                yield sequence.loss(tokens[places].to(device), context.to(device))

    epoch, rate = math.ceil(row_count / batch), model.config.lr
    updates = max(FEWEST_UPDATES, round(epochs * epoch))
    if new is not None:
        updates = min(updates, CATCH_UP_PASSES * math.ceil(len(starts()) / batch))
        rate *= CATCH_UP_RATE
    with accelerated(sequence.train()) as device:
        loss, decay = losses(device).__next__, min(1, FORGETTING / epoch)
        descend(sequence.parameters(), loss, updates, rate, decay, WARM_UP, report=report)
    sequence.eval()


@dataclass
class Examples(Batch):
    """Short lists, user after user."""

    features: Tensor  # [n, M, F] half
    clicks: Tensor  # [n, M] bool
    weights: Tensor  # [n, M]: 0 for a slot that is not filled

    @classmethod
    @torch.no_grad()
    def at(cls, model: TwoStages, dataset: "Dataset", steps: Tensor) -> Self:
        """Lists that miss the click only set the level of the chances, so a third of them stand for all."""
        log, parts, kept_steps = dataset.sequences, [], []
        by_length = steps[(steps - log.step_offsets[log.step_users[steps]]).argsort(stable=True)]
        for some in by_length.split(min(256, max(16, SCORED_CELLS // len(dataset.item_features)))):
            found = model.retrieve(dataset.observation_at(some, model.config.clicks))
            taken = log.history(some[:, None])
            clicks = ((found.items[..., None] == taken.items) & taken.clicks).any(2)
            hit = clicks.any(1)
            kept = hit | (torch.rand(len(some)) < 1 / 3)
            weights = (found.items != NO_ITEM) * (3.0 - 2 * hit[:, None])
            parts.append(cls(found.features[kept].half(), clicks[kept], weights[kept]))
            kept_steps.append(some[kept])
        return cls.concatenate(parts)[torch.cat(kept_steps).argsort()]

    def loss(self, reranker: Reranker) -> Tensor:
        """Each item is judged alone, so that its chance does not depend on a request's filters."""
        logits = reranker(self.features.float())
        return binary_cross_entropy_with_logits(logits, self.clicks.float(), self.weights, reduction="sum")


def _fit_reranker(reranker: Reranker, examples: Examples) -> None:
    """A tenth of the examples pick the weights to keep, which may be those that add nothing."""
    if not (held_out := min(len(examples) // 10, 1000)):
        return
    training, validation = examples[held_out:], examples[:held_out]
    reranker.fit_scales(training.features)

    def losses() -> Iterator[Tensor]:
        while True:
            for rows in torch.randperm(len(training)).split(RERANKER_BATCH):
                yield training[rows].loss(reranker) / RERANKER_BATCH

    updates = max(FEWEST_UPDATES, RERANKER_EPOCHS * len(training) // RERANKER_BATCH)
    stopping = EarlyStopping(reranker, lambda: float(validation.loss(reranker)), math.ceil(updates / CHECKS))
    stopping.check()
    descend(reranker.parameters(), losses().__next__, updates, RERANKER_RATE, 0.05, WARM_UP, stopping)
