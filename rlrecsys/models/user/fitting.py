"""Fitting the user model to a log, with early stopping."""

import copy
import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain, islice, repeat
from typing import Self

import torch
from torch import Tensor, nn

from rlrecsys.core.errors import TrainingError
from rlrecsys.core.progress import Progress, silent
from rlrecsys.core.seeding import generator_for, seeded
from rlrecsys.data.dataset import Dataset, Part
from rlrecsys.models.user.config import LogShape, UserModelConfig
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
SET_ASIDE, FEWEST_TO_VALIDATE = 0.15, 50
GAME_ROUNDS, NEW_ITEM_UPDATES, NEW_ITEM_RATE = 200, 30, 5.0


def log_shape(dataset: Dataset) -> LogShape:
    sequences = dataset.sequences
    rewards = sequences.rewards[sequences.clicks & (dataset.parts == Part.TRAIN)[sequences.row_steps]]
    scale = float(rewards.abs().mean()) if rewards.any() else 1.0
    return LogShape(
        items=len(dataset.item_features),
        item_feature_size=dataset.item_features.shape[1],
        context_size=sequences.context.shape[1],
        has_impressions=dataset.has_impressions,
        several_clicks=dataset.several_clicks,
        reward_scale=scale,
        skips_pay=bool(sequences.rewards[~sequences.clicks].any()),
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
    training = examples(dataset, config.memory, [Part.TRAIN], users)
    validation = examples(dataset, config.memory, [Part.VALIDATION], users)
    with seeded(seed, stage):
        model = UserModel(config, log_shape(dataset) if start is None else start.shape)
        nn.init.normal_(model.vectors.data[: dataset.trained_items], std=0.02)
        if start is not None:
            model.load_state_dict(start.state_dict())
        with _Fit(model, dataset, training) as fit:
            fit.until_stalled(
                validation if validation.steps else training, partial(progress, stage), afresh=start is None
            )
            if config.game == "l2":
                fit.play_l2_game()
    fit_effect_maps(model, dataset, training.targets, generator_for(seed, stage, "retention"))
    return model


def update_user_model(model: UserModel, dataset: Dataset, seed: int, items_only: bool) -> None:
    """Go on from the fitted weights: new items at full speed, then a gentle pass or two over every row.

    With `items_only` the networks stay as they are, so an agent's inputs keep their meaning.
    """
    sequences, config = dataset.sequences, model.config
    meeting_new = sequences.step_users[sequences.row_steps[sequences.items >= dataset.trained_items]]
    with seeded(seed, "update"):
        if len(meeting_new):
            users = torch.zeros(sequences.user_count, dtype=torch.bool).index_fill(0, meeting_new, True)
            with _Fit(
                model, dataset, examples(dataset, config.memory, list(Part), users), items_only=True
            ) as fit:
                fit.anneal(
                    NEW_ITEM_RATE,
                    min(NEW_ITEM_UPDATES + 2 * fit.epoch, config.updates // 10 + 1),
                    dataset.trained_items,
                )
        with _Fit(model, dataset, examples(dataset, config.memory, list(Part)), items_only) as fit:
            fit.anneal(0.2, min(2 * fit.epoch, config.updates // 5 + 1))


def continue_user_model(model: UserModel, dataset: Dataset, seed: int, items_only: bool) -> None:
    """Go on with the new rows for as long as that helps a share of their users."""
    memory, users = model.config.memory, dataset.sequences.user_count
    aside = torch.rand(users, generator=generator_for(seed, "set aside")) < SET_ASIDE
    training = examples(dataset, memory, list(Part), ~aside)
    validation = examples(dataset, memory, [Part.NEW], aside)
    if training.steps and validation.steps >= FEWEST_TO_VALIDATE:
        with seeded(seed, "continue"), _Fit(model, dataset, training, items_only) as fit:
            fit.until_stalled(validation, partial(silent, ""), afresh=False)
    update_user_model(model, dataset, seed, items_only)


class _Fit:
    """While fitting, `model.vectors` holds only what the items' features do not explain."""

    def __init__(
        self, model: UserModel, dataset: Dataset, training: Examples, items_only: bool = False
    ) -> None:
        self.model, self.features, self.trained_items = model, dataset.item_features, dataset.trained_items
        # Small logs get small batches, so that an epoch is never just a few updates.
        self.batch_size = min(model.config.batch_size, max(128, training.steps // CHECK_EVERY[0]))
        self.epoch = math.ceil(training.steps / self.batch_size)
        self.draws = chain.from_iterable(map(training.draws, repeat(self.batch_size)))

        # An item feels the prior only in batches that hold it, so a rare one must feel it more each time.
        counts = dataset.sequences.items.bincount(minlength=len(self.features)).clamp(min=1)
        in_a_batch = -(-counts / self.epoch).expm1() if dataset.has_impressions else torch.ones(len(counts))
        self.prior_weights = model.item_decay / (len(dataset.parts) * in_a_batch)

        self.networks = [parameter for parameter in model.parameters() if parameter is not model.vectors]
        self.optimisers: list[torch.optim.Optimizer] = [
            torch.optim.SparseAdam([model.vectors], betas=(0.9, 0.99))
        ]
        if not items_only:
            self.optimisers.append(
                torch.optim.AdamW(self.networks, betas=(0.9, 0.99), weight_decay=0.05, fused=True)
            )

    def __enter__(self) -> Self:
        self.model.train().vectors.data -= self.features @ self.model.feature_map.data
        return self

    def __exit__(self, *error: object) -> None:
        self.model.eval().vectors.data += self.features @ self.model.feature_map.data
        self.model.zero_grad()

    def update(self, rate: float, first_item: int = 0) -> None:
        """One step at this share of the learning rate, which moves only the items from `first_item` on."""
        parts = self._next_draw()
        priors = [part.own_vectors.square().sum(1) @ self.prior_weights[part.items] for part in parts]
        loss = sum((step_losses(part) + exposure_losses(part)).sum() for part in parts) / self.batch_size
        loss = torch.stack(priors).mean() + loss
        if not loss.isfinite():
            raise TrainingError("the user model's loss is not finite. Try a lower --set user_model.lr.")
        self.model.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(self.networks, 1.0)
        if first_item and (gradient := self.model.vectors.grad) is not None:
            gradient._values().mul_(first_item <= gradient._indices().T)
        for optimiser in self.optimisers:
            optimiser.param_groups[0]["lr"] = rate * self.model.config.lr
            optimiser.step()

    def anneal(self, rate: float, updates: int, first_item: int = 0) -> None:
        for done in range(updates):
            self.update(rate * (1 - done / updates), first_item)

    def until_stalled(self, validation: Examples, report: Callable[[float, str], None], afresh: bool) -> None:
        model, limit = self.model, self.model.config.updates
        interval = min(max(self.epoch, CHECK_EVERY[0]), CHECK_EVERY[1], limit)
        best = math.inf if afresh else self._validation_loss(validation)
        best_weights, stalls = copy.deepcopy(model.state_dict()), 0
        for check in range(limit // interval):
            if afresh and check == GROUP_AFTER and model.shape.has_impressions:
                known = slice(self.trained_items)
                model.tracker.satiation.cluster(
                    model.vectors[known] + self.features[known] @ model.feature_map
                )
            for done in range(check * interval, (check + 1) * interval):
                self.update(min(0.5**stalls, 3 * (1 - done / limit)))
            loss = self._validation_loss(validation)
            stalls += loss > best - 2e-3
            if loss < best:
                best, best_weights = loss, copy.deepcopy(model.state_dict())
            if stalls > PATIENCE:
                break
            report(max(done / limit, stalls / (PATIENCE + 1)), f"validation loss {best:.4f}")
        model.load_state_dict(best_weights)
        report(1.0, f"validation loss {best:.4f}")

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

    def _next_draw(self) -> list[Replayed]:
        return [replay(self.model, batch, self.features) for batch in next(self.draws)]

    @torch.no_grad()
    def _validation_loss(self, validation: Examples) -> float:
        generator = generator_for(0, "validation")  # the same batches and display sets each time
        draws = islice(validation.draws(VALIDATION_STEPS // 4, generator), 4)
        self.model.eval()
        losses = [step_losses(replay(self.model, batch, self.features, generator)) for batch in chain(*draws)]
        self.model.train()
        return float(torch.cat(losses).mean())
