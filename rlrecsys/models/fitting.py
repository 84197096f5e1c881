"""Fitting the user model to a log, with early stopping."""

import copy
import math
from collections.abc import Callable, Sequence
from itertools import chain, islice, repeat

import torch
from torch import Tensor, nn

from rlrecsys.core.errors import TrainingError
from rlrecsys.core.progress import Progress, silent
from rlrecsys.core.seeding import generator_for, seeded
from rlrecsys.data.dataset import Dataset, Part
from rlrecsys.models.examples import ExampleBatch, Examples
from rlrecsys.models.losses import Replayed, choice_losses, l2_game, leave_losses, replay, value_losses
from rlrecsys.models.user_model import LogShape, UserModel, UserModelConfig

CHECK_EVERY = (25, 150)
"""Validation follows each epoch, within these bounds on the updates between."""
VALIDATION_BATCHES = 25
PATIENCE = 4
GAME_ROUNDS = 200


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
        constant_reward=bool(rewards.isclose(torch.tensor(scale)).all()),
    )


def examples(dataset: Dataset, memory: int, parts: Sequence[Part], users: Tensor | None = None) -> Examples:
    """The steps in `parts` of the users marked in `users` [U]."""
    targets = torch.isin(dataset.parts, torch.tensor(list(parts)))
    if users is not None:
        targets &= users[dataset.sequences.step_users]
    return Examples(dataset.sequences, targets, dataset.leave_known(max(parts)), memory)


def fit_user_model(
    dataset: Dataset,
    config: UserModelConfig,
    seed: int,
    users: Tensor | None = None,
    stage: str = "user model",
    progress: Progress = silent,
) -> UserModel:
    """Fit to the training steps of `users`, and keep the weights that do best on their validation steps."""
    training = examples(dataset, config.memory, [Part.TRAIN], users)
    validation = examples(dataset, config.memory, [Part.VALIDATION], users)
    with seeded(seed, stage):
        model = UserModel(config, log_shape(dataset))
        nn.init.normal_(model.vectors[: dataset.trained_items].data, std=0.02)
        with _Fit(model, dataset.item_features, training) as fit:
            fit.until_stalled(
                validation if validation.steps else training, lambda *state: progress(stage, *state)
            )
            if config.game == "l2":
                fit.play_l2_game()
    return model


def update_user_model(model: UserModel, dataset: Dataset, seed: int, items_only: bool) -> None:
    """Go on from the fitted weights on every row of the log.

    With `items_only` the networks stay as they are, so an agent's inputs keep their meaning.
    """
    everything = examples(dataset, model.config.memory, list(Part))
    with seeded(seed, "update"), _Fit(model, dataset.item_features, everything, items_only) as fit:
        updates = min(3 * fit.epoch, model.config.updates // 3 + 1)
        for done, batch in enumerate(islice(fit.batches, updates)):
            fit.set_rate(0.3 * (1 - done / updates))
            fit.descend(fit.loss(batch))


class _Fit:
    """While fitting, `model.vectors` holds only what the items' features do not explain."""

    def __init__(
        self, model: UserModel, features: Tensor, training: Examples, items_only: bool = False
    ) -> None:
        self.model, self.features, self.training = model, features, training
        # Small logs get small batches, so that an epoch is never just a few updates.
        self.batch_size = min(model.config.batch_size, max(128, training.steps // CHECK_EVERY[0]))
        self.epoch = math.ceil(training.steps / self.batch_size)
        self.batches = chain.from_iterable(map(training.batches, repeat(self.batch_size)))
        self.networks = [parameter for parameter in model.parameters() if parameter is not model.vectors]
        self.optimisers: list[torch.optim.Optimizer] = [
            torch.optim.SparseAdam([model.vectors], betas=(0.9, 0.99))
        ]
        if not items_only:
            self.optimisers.append(
                torch.optim.AdamW(self.networks, betas=(0.9, 0.99), weight_decay=0.05, fused=True)
            )

    def __enter__(self) -> "_Fit":
        self.model.train().vectors.data -= self.features @ self.model.feature_map.data
        return self

    def __exit__(self, *error: object) -> None:
        self.model.eval().vectors.data += self.features @ self.model.feature_map.data
        self.model.zero_grad()

    def set_rate(self, share: float) -> None:
        for optimiser in self.optimisers:
            optimiser.param_groups[0]["lr"] = share * self.model.config.lr

    def loss(self, batch: ExampleBatch) -> Tensor:
        replayed = replay(self.model, batch, self.features)
        prior = self.model.config.item_decay * replayed.own_vectors.square().sum() / self.training.steps
        return _step_losses(replayed).sum() / self.batch_size + prior

    def descend(self, loss: Tensor) -> None:
        if not loss.isfinite():
            raise TrainingError("the user model's loss is not finite. Try a lower --set user_model.lr.")
        self.model.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(self.networks, 1.0)
        for optimiser in self.optimisers:
            optimiser.step()

    def until_stalled(self, validation: Examples, report: Callable[[float, str], None]) -> None:
        model, limit = self.model, self.model.config.updates
        interval = min(max(self.epoch, CHECK_EVERY[0]), CHECK_EVERY[1], limit)
        best, best_weights, rate, stalls = math.inf, model.state_dict(), 1.0, 0
        for done in range(interval, limit + 1, interval):
            self.set_rate(min(rate, 3 * (1 - (done - interval) / limit)))
            for batch in islice(self.batches, interval):
                self.descend(self.loss(batch))
            loss = self._validation_loss(validation)
            if loss > best - 1e-3:
                rate, stalls = rate / 2, stalls + 1
            if loss < best:
                best, best_weights = loss, copy.deepcopy(model.state_dict())
            report(0.95 * max(done / limit, stalls / (PATIENCE + 1)), f"validation loss {best:.4f}")
            if stalls > PATIENCE:
                break
        model.load_state_dict(best_weights)
        report(1.0, f"validation loss {best:.4f}")

    def play_l2_game(self) -> None:
        """Alternate ascent of the behaviour and descent of the reward, both from the entropy solution."""
        model = self.model.eval()
        assert model.adversary is not None
        model.adversary.load_state_dict(model.choice.state_dict())
        rate = model.config.lr / 50
        players = [
            torch.optim.Adam(model.adversary.parameters(), 10 * rate, betas=(0.0, 0.99)),
            torch.optim.Adam(model.choice.parameters(), rate, betas=(0.0, 0.99), maximize=True),
        ]
        for turn, batch in enumerate(islice(self.batches, 2 * GAME_ROUNDS)):
            with torch.no_grad():
                replayed = replay(model, batch, self.features)
            model.zero_grad()
            l2_game(replayed).backward()
            players[turn % 2].step()

    @torch.no_grad()
    def _validation_loss(self, validation: Examples) -> float:
        generator = generator_for(0, "validation")  # the same batches and display sets each time
        self.model.eval()
        batches = islice(validation.batches(4 * self.model.config.batch_size, generator), VALIDATION_BATCHES)
        losses = [_step_losses(replay(self.model, batch, self.features, generator)) for batch in batches]
        self.model.train()
        return float(torch.cat(losses).mean())


def _step_losses(replayed: Replayed) -> Tensor:
    return choice_losses(replayed) + value_losses(replayed) / 2 + leave_losses(replayed)
