"""Fitting models of the next basket."""

import copy
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from rlrecsys.core.batch import Batch
from rlrecsys.core.progress import Progress
from rlrecsys.core.seeding import at_most
from rlrecsys.core.sequences import Sequences
from rlrecsys.models.baskets.folds import folds
from rlrecsys.models.baskets.habits import Habits, HabitsConfig
from rlrecsys.models.baskets.purchases import basket_shares, histories

BATCH, FEWEST_UPDATES, CHECKS = 64, 200, 10
VALIDATION_BASKETS = 3000
STAGE = "recommender"


def descend(
    model: nn.Module,
    losses: Iterable[Tensor],
    updates: int,
    lr: float,
    validate: Callable[[], float] | None,
    progress: Progress,
) -> None:
    """AdamW at a rate that falls to nothing. With `validate`, the weights that score highest are kept."""
    optimiser = torch.optim.AdamW(model.parameters(), lr, weight_decay=0.05, fused=True)
    best, kept = -math.inf, None
    for update, loss in zip(range(1, updates + 1), losses, strict=False):
        optimiser.param_groups[0]["lr"] = lr * min(update / 20, 1 - (update - 1) / updates)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        if (updates - update) % math.ceil(updates / CHECKS) == 0:
            with torch.no_grad():
                if validate and (score := validate()) > best:
                    best, kept = score, copy.deepcopy(model.state_dict())
            progress(STAGE, update / updates, f"validation {best:.3f}" if kept else "")
    if kept:
        model.load_state_dict(kept)


@dataclass
class Examples(Batch):
    features: Tensor  # [n, M, F] half
    shares: Tensor  # [n, M]: each candidate's part of the basket that came

    @classmethod
    @torch.no_grad()
    def at(cls, model: Habits, log: Sequences, steps: Tensor, memory: int) -> Iterator["Examples"]:
        """A basket with no item among the candidates says nothing about their order, and is left out."""
        for some, purchases in histories(log, steps, memory):
            shortlist = model.shortlist(purchases)
            shares = basket_shares(log, some, shortlist.items)
            useful = shares.any(1)
            yield cls(model.features(shortlist.evidence[useful]).half(), shares[useful])

    def loss(self, model: Habits) -> Tensor:
        """Cross-entropy with each basket's shares. Its optimum ranks by expected recall."""
        return -(self.shares * model(self.features.float()).log_softmax(1)).sum() / max(1, len(self))


def fit_habits(
    model: Habits,
    log: Sequences,
    seen: Tensor,
    held_out: Tensor,
    config: HabitsConfig,
    generator: torch.Generator,
    progress: Progress,
    afresh: bool = True,
) -> None:
    """Learn from the baskets `seen` [S], and stop by the steps `held_out`. Unless `afresh`, only adjust."""
    afresh = afresh or not model.centre.any()  # an earlier fit had nothing to learn from
    if afresh:
        gaps = log.times.diff()[seen[1:] & (log.step_users.diff() == 0)]
        model.gap.fill_(gaps[gaps > 0].median().nan_to_num())
    model.market = model.as_of(log, seen).market
    parts = [
        examples
        for fold in folds(log, seen, config.baskets if afresh else config.baskets // 2, generator)
        for examples in Examples.at(model.as_of(log, fold.known), log, fold.targets, config.memory)
    ]
    if not sum(map(len, parts)):  # nobody has come back yet, so the logits stay where they start
        if afresh:
            nn.init.zeros_(model.network[-1].weight)  # type: ignore[arg-type]
        return
    training = Examples.concatenate(parts)
    del parts
    if afresh:
        sample = training.features[:: 1 + len(training) // 2000].flatten(0, 1).float()
        model.centre, deviations = sample.mean(0), sample.std(0, correction=0)
        model.spread = deviations.where(deviations > 1e-3, torch.inf)  # what never varied is ignored
    steps = at_most(held_out, VALIDATION_BASKETS, generator)
    validation = list(Examples.at(model, log, steps, config.memory))

    def validate() -> float:
        return -sum(float(part.loss(model)) * len(part) for part in validation) / len(steps)

    def losses() -> Iterator[Tensor]:
        while True:
            for rows in torch.randperm(len(training), generator=generator).split(BATCH):
                yield training[rows].loss(model)

    epoch = math.ceil(len(training) / BATCH)
    updates, lr = (
        (max(FEWEST_UPDATES, config.epochs * epoch), config.lr) if afresh else (2 * epoch, config.lr / 4)
    )
    descend(model.network, losses(), updates, lr, validate if any(map(len, validation)) else None, progress)
