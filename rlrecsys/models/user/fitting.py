"""Fitting the user model to a log, with early stopping."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain, count, islice
from typing import Any, Self

import torch
from torch import Tensor, nn

from rlrecsys.core.devices import accelerated
from rlrecsys.core.parallel import shared_out, workers
from rlrecsys.core.progress import Progress, silent
from rlrecsys.core.seeding import generator_for, seeded
from rlrecsys.data.dataset import Dataset, Part
from rlrecsys.data.streaming import one_pass, stream
from rlrecsys.models.descent import EarlyStopping, minimise
from rlrecsys.models.user.config import FEWEST_UPDATES, LogShape, UserModelConfig
from rlrecsys.models.user.examples import Examples
from rlrecsys.models.user.losses import exposure_losses, l2_game, step_losses
from rlrecsys.models.user.model import UserModel
from rlrecsys.models.user.replayed import Replayed, replay
from rlrecsys.models.user.retention import fit_effect_maps

CHECK_EVERY = (25, 150)
"""Validation follows each epoch, within these bounds on the updates between."""
VALIDATION_STEPS = 16_384
PATIENCE = 4
"""How often validation may stall. Each stall halves the learning rate."""
GROUP_AFTER = 2
"""Validations, by which time the item vectors are worth clustering."""
BETAS = (0.9, 0.99)
SET_ASIDE, FEWEST_TO_VALIDATE = 0.15, 50
GAME_ROUNDS, NEW_ITEM_UPDATES, NEW_ITEM_RATE = 200, 30, 5.0


def log_shape(dataset: Dataset) -> LogShape:
    sequences = dataset.sequences
    training = (dataset.parts == Part.TRAIN)[sequences.row_steps]
    rewards = sequences.rewards[training & sequences.clicks]
    scale = float(rewards.abs().mean()) if rewards.any() else 1.0
    return LogShape(
        items=len(dataset.item_features),
        item_feature_size=dataset.item_features.shape[1],
        context_size=sequences.context.shape[1],
        has_impressions=dataset.has_impressions,
        several_clicks=dataset.several_clicks,
        reward_scale=scale,
        skips_pay=bool(sequences.rewards[training & ~sequences.clicks].any()),
        reward_variance=round(float((rewards / scale - 1).square().sum()) / max(1, len(rewards)), 6),
    )


def examples(dataset: Dataset, memory: int, parts: Sequence[Part], users: Tensor | None = None) -> Examples:
    """The steps in `parts` of the users marked in `users` [U]."""
    targets = torch.isin(dataset.parts, torch.tensor(list(parts)))
    if users is not None:
        targets &= users[dataset.sequences.step_users]
    # An item that training never meets is no rival, or it would be pushed down before it had a chance.
    catalogue = len(dataset.item_features) if max(parts) > Part.VALIDATION else dataset.trained_items
    return Examples(dataset, targets, dataset.leave_known(max(parts)), memory, catalogue)


def fit_user_model(
    dataset: Dataset,
    config: UserModelConfig,
    seed: int,
    users: Tensor | None = None,
    stage: str = "user model",
    progress: Progress = silent,
    start: UserModel | None = None,
) -> UserModel:
    """Fit to the training steps of `users`, and keep the weights that do best on their validation steps.

    Those of `start`, from which fitting then goes on, are among them.
    """
    validation = examples(dataset, config.memory, [Part.VALIDATION], users)
    with seeded(seed, stage):
        model = UserModel(config, log_shape(dataset) if start is None else start.shape)
        nn.init.normal_(model.vectors.data[: dataset.trained_items], std=0.02)
        if start is not None:
            model.load_state_dict(start.state_dict())
        with _Fit(model, dataset, Part.TRAIN, users).opened() as fit:
            fit.until_stalled(
                validation if validation.steps else fit.training,
                partial(progress, stage),
                afresh=start is None,
            )
            if config.game == "l2":
                fit.play_l2_game()
    fit_effect_maps(model, dataset, fit.training.targets, generator_for(seed, stage, "retention"))
    return model


def update_user_model(model: UserModel, dataset: Dataset, seed: int, items_only: bool) -> None:
    """Go on from the fitted weights: new items at full speed, then a gentle pass or two over every row.

    With `items_only` the networks stay as they are, so an agent's inputs keep their meaning.
    """
    sequences, config = dataset.sequences, model.config
    budget = config.budget(len(dataset.parts) + sum(dataset.stored_steps(Part.ALL)))
    meeting_new = sequences.step_users[sequences.row_steps[sequences.items >= dataset.trained_items]]
    with seeded(seed, "update"):
        if len(meeting_new):
            users = torch.zeros(sequences.user_count, dtype=torch.bool).index_fill(0, meeting_new, True)
            with _Fit(model, dataset.in_memory(), Part.ALL, users, items_only=True).opened() as fit:
                fit.anneal(
                    NEW_ITEM_RATE,
                    min(NEW_ITEM_UPDATES + 2 * fit.epoch, budget // 10 + 1),
                    dataset.trained_items,
                )
        with _Fit(model, dataset, Part.ALL, None, items_only).opened() as fit:
            updates = min(2 * fit.epoch, budget // 5 + 1)
            everything = one_pass(dataset, fit.steps, fit.batch_size)
            fit.anneal(0.2, updates if config.updates else max(updates, everything))


def continue_user_model(model: UserModel, dataset: Dataset, seed: int, items_only: bool) -> None:
    """Go on with the new rows for as long as that helps a share of their users."""
    memory, users = model.config.memory, dataset.sequences.user_count
    aside = torch.rand(users, generator=generator_for(seed, "set aside")) < SET_ASIDE
    validation = examples(dataset, memory, [Part.NEW], aside)
    if (~aside)[dataset.sequences.step_users].any() and validation.steps >= FEWEST_TO_VALIDATE:
        with seeded(seed, "continue"), _Fit(model, dataset, Part.ALL, ~aside, items_only).opened() as fit:
            fit.until_stalled(validation, partial(silent, ""), afresh=False)
    update_user_model(model, dataset, seed, items_only)


class _Fit:
    """While fitting, `model.vectors` holds only what the items' features do not explain."""

    def __init__(
        self, model: UserModel, dataset: Dataset, upto: Part, users: Tensor | None, items_only: bool = False
    ) -> None:
        """To the steps up to `upto` of the `users` marked [U], or of all, and of every shard."""
        parts, stored = list(Part)[: upto + 1], sum(dataset.stored_steps(upto))
        self.training = training = examples(dataset, model.config.memory, parts, users)
        self.steps, self.streamed = training.steps + stored, bool(stored)
        self.model, self.features, self.trained_items = model, dataset.item_features, dataset.trained_items
        self.items_only, self.budget = items_only, model.config.budget(self.steps)
        # Small logs get small batches, so that an epoch is never just a few updates.
        self.batch_size = min(model.config.batch_size, max(128, self.steps // CHECK_EVERY[0]))
        self.epoch = math.ceil(self.steps / self.batch_size)

        def reader(shard: Dataset, users: Tensor) -> Callable[[], Iterator[Any]]:
            return partial(examples(shard, model.config.memory, parts, users).draws, self.batch_size)

        self.draws = stream(dataset, upto, users, reader)

        # An item feels the prior only in batches that hold it, so a rare one must feel it more each time.
        log, seen = dataset.sequences, dataset.parts <= dataset.parts.masked_fill(~training.targets, 0).max()
        counts = log.items[seen[log.row_steps]].bincount(minlength=len(self.features)).clamp(min=1)
        counts = counts * (1 + stored / int(seen.sum()))
        in_a_batch = -(-counts / self.epoch).expm1() if dataset.has_impressions else torch.ones(len(counts))
        self.prior_weights = model.item_decay / ((int(seen.sum()) + stored) * in_a_batch)

    @contextmanager
    def opened(self) -> Iterator[Self]:
        with accelerated(model := self.model) as device:
            self.features, self.prior_weights = self.features.to(device), self.prior_weights.to(device)
            model.train().vectors.data -= self.features @ model.feature_map.data
            yield self
            model.eval().vectors.data += self.features @ model.feature_map.data
            model.zero_grad()

    def anneal(self, rate: float, updates: int, first_item: int = 0) -> None:
        """From this share of the learning rate to none, moving only the items from `first_item` on."""
        updates = shared_out(updates, CHECK_EVERY[1])
        self._minimise(self._loss, updates, lambda done: rate * (1 - done / updates), first_item)

    def until_stalled(self, validation: Examples, report: Callable[[float, str], None], afresh: bool) -> None:
        model, limit = self.model, shared_out(self.budget, FEWEST_UPDATES)
        every = min(max(self.epoch, CHECK_EVERY[0]), CHECK_EVERY[1], limit)
        if self.streamed:  # so that the fit cannot stall before it has met every shard
            every = min(max(every, math.ceil(self.epoch / workers() / PATIENCE)), limit)
        stopping = EarlyStopping(model, partial(self._validation_loss, validation), every, PATIENCE, 2e-3)
        if not afresh:
            stopping.check()

        def losses() -> Iterator[Tensor]:
            for done in count():
                if afresh and done == GROUP_AFTER * every and model.shape.has_impressions:
                    vectors = model.vectors + self.features @ model.feature_map
                    model.tracker.satiation.cluster(vectors[: self.trained_items])
                yield self._loss()

        updates = limit // every * every
        self._minimise(
            losses().__next__, updates, lambda done: 3 * (1 - done / limit), stopping=stopping, report=report
        )

    def play_l2_game(self) -> None:
        """Alternate descent of the reward and ascent of the behaviour, both from the entropy solution."""
        model = self.model.eval()
        assert model.adversary is not None
        assert model.adversary_bias is not None
        model.adversary.load_state_dict(model.choice.state_dict())
        reward = [*model.adversary.parameters(), *model.adversary_bias.parameters()]
        players = [
            torch.optim.Adam(reward, model.config.lr / 5, betas=(0.0, 0.99)),
            torch.optim.Adam(
                model.choice.parameters(), model.config.lr / 50, betas=(0.0, 0.99), maximize=True
            ),
        ]
        for turn in range(2 * GAME_ROUNDS):
            with torch.no_grad():
                parts = self._next_draw()
            model.zero_grad()
            torch.cat([l2_game(part) for part in parts]).mean().backward()
            players[turn % 2].step()

    def _minimise(
        self, loss: Callable[[], Tensor], updates: int, schedule: Callable[[int], float], first_item: int = 0,
        **options: Any,
    ) -> None:  # fmt: skip
        vectors, lr = self.model.vectors, self.model.config.lr
        networks = [parameter for parameter in self.model.parameters() if parameter is not vectors]
        optimisers: list[torch.optim.Optimizer] = [torch.optim.SparseAdam([vectors], lr, BETAS)]
        if not self.items_only:
            optimisers.append(torch.optim.AdamW(networks, lr, BETAS, weight_decay=0.05, fused=True))

        def restrain() -> None:
            nn.utils.clip_grad_norm_(networks, 1.0)
            if first_item and vectors.grad is not None:
                vectors.grad = vectors.grad.coalesce()
                vectors.grad.values().mul_(first_item <= vectors.grad.indices().T)

        minimise(
            optimisers, loss, updates, schedule, before_step=restrain, setting="user_model.lr", **options
        )

    def _loss(self) -> Tensor:
        parts = self._next_draw()
        priors = [part.own_vectors.square().sum(1) @ self.prior_weights[part.items] for part in parts]
        misfit = sum((step_losses(part) + exposure_losses(part)).sum() for part in parts) / self.batch_size
        return torch.stack(priors).mean() + misfit

    def _next_draw(self) -> list[Replayed]:
        return [replay(self.model, batch, self.features) for batch in next(self.draws)]

    def _validation_loss(self, validation: Examples) -> float:
        generator = generator_for(0, "validation")  # the same batches and display sets each time
        draws = islice(validation.draws(VALIDATION_STEPS // 4, generator), 4)
        losses = [step_losses(replay(self.model, batch, self.features, generator)) for batch in chain(*draws)]
        return float(torch.cat(losses).mean())
