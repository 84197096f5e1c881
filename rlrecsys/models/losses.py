"""The user model's predictions for logged steps, and the games that train it."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, embedding

from rlrecsys.core.observation import NO_ITEM, OUTSIDE_LIST, History
from rlrecsys.models.examples import ExampleBatch
from rlrecsys.models.state import UserState
from rlrecsys.models.user_model import UserModel

DISPLAY_SET = 2048
"""How many items are drawn for a constructed display set. A smaller catalogue is used whole."""


@dataclass
class Replayed:
    """The n target steps of a batch with the states around them. Items are numbered within the batch."""

    model: UserModel
    steps: History  # [n, K]
    before: UserState
    after: UserState
    context: Tensor
    leave_known: Tensor
    items: Tensor  # [M] the catalogue numbers of the batch's items
    own_vectors: Tensor  # [M, D] the part of each vector that the item's features do not explain
    vectors: Tensor  # [M, D]
    log_weights: Tensor  # [M] how many items of the catalogue each one stands for

    @property
    def listed(self) -> Tensor:
        return self.steps.shown & (self.steps.positions != OUTSIDE_LIST)

    def click_log_chances(self) -> tuple[Tensor, Tensor]:
        scores = self.model.choice(self.before, self.context).of(self.steps.items, self.vectors)
        return self.model.click_log_chances(scores, self.steps.positions, self.listed)

    def outcomes(self) -> tuple[Tensor, Tensor]:
        """What happened, shaped like `click_log_chances`. Rare double clicks share one choice."""
        clicks = (self.steps.clicks & self.listed).float()
        if self.model.shape.several_clicks:
            return clicks, (1 - clicks) * self.listed
        total = clicks.sum(1, keepdim=True)
        return clicks / total.clamp(min=1), (total == 0).float()

    def constructed_scores(self, preference_of: torch.nn.Module) -> Tensor:
        return preference_of(self.before, self.context).of_all(self.vectors)


def replay(
    model: UserModel,
    batch: ExampleBatch,
    features: Tensor | None = None,
    generator: torch.Generator | None = None,
) -> Replayed:
    """Run the model over a batch. While it is fitted, `features` add to the items' own vectors."""
    history, catalogue = batch.history, model.shape.items
    sampled = catalogue > DISPLAY_SET
    others = (
        torch.randint(catalogue, (DISPLAY_SET,), generator=generator) if sampled else torch.arange(catalogue)
    )
    logged = history.items[history.shown]
    items, numbers = (logged if model.shape.has_impressions else torch.cat([logged, others])).unique(
        return_inverse=True
    )
    numbers = numbers[: len(logged)]
    history = replace(
        history, items=torch.full_like(history.items, NO_ITEM).masked_scatter(history.shown, numbers)
    )
    drawn_chance = -torch.tensor(-DISPLAY_SET / catalogue).expm1() if sampled else torch.tensor(1.0)
    log_weights = (-drawn_chance.log()).repeat(len(items)).index_fill(0, numbers, 0)

    own_vectors = embedding(items, model.vectors, sparse=True)
    vectors = own_vectors if features is None else own_vectors + features[items] @ model.feature_map
    states = model.tracker(history, vectors, every_step=True).map(lambda tensor: tensor.flatten(0, 1))
    rows, steps = batch.targets.nonzero(as_tuple=True)
    points = rows * (batch.targets.shape[1] + 1) + steps
    before = states.map(lambda tensor: tensor.index_select(0, points))
    after = states.map(lambda tensor: tensor.index_select(0, points + 1))
    return Replayed(
        model, history[rows, steps], before, after, batch.context, batch.leave_known,
        items, own_vectors, vectors, log_weights,
    )  # fmt: skip


def choice_losses(replayed: Replayed) -> Tensor:
    """The entropy game for each step [n]. Its inner maximum is a softmax, so it is the log-loss."""
    if not replayed.model.shape.has_impressions:
        scores = replayed.constructed_scores(replayed.model.choice).add_(replayed.log_weights)
        return cross_entropy(scores, replayed.steps.items[:, 0], reduction="none")
    pairs = zip(replayed.outcomes(), replayed.click_log_chances(), strict=True)
    click, no_click = ((happened * log_chance).sum(1) for happened, log_chance in pairs)
    return -(click + no_click)


def value_losses(replayed: Replayed) -> Tensor:
    """The squared error of what each step's clicks were worth [n]."""
    model, steps = replayed.model, replayed.steps
    predicted = model.click_values(replayed.before, replayed.context, steps.items, replayed.vectors)
    return ((predicted - steps.rewards / model.shape.reward_scale).square() * steps.clicks).sum(1)


def leave_losses(replayed: Replayed) -> Tensor:
    """The log-loss of leaving [n]; 0 where the log does not say."""
    logits = replayed.model.leave_logits(replayed.after, replayed.context)
    losses = binary_cross_entropy_with_logits(logits, replayed.steps.ends.float(), reduction="none")
    return losses * replayed.leave_known


def l2_game(replayed: Replayed, eta: float = 2.0) -> Tensor:
    """Σ φ r − ‖φ‖²/η − r(true choice), which the behaviour φ maximises and the reward r minimises."""
    model = replayed.model
    assert model.adversary is not None
    if model.shape.has_impressions:
        behaviour, refusal = (chances.exp() for chances in replayed.click_log_chances())
        rewards = model.adversary(replayed.before, replayed.context).of(
            replayed.steps.items, replayed.vectors
        )
        rewards = rewards + model.adversary.bias_at(replayed.steps.positions)
        truth, _ = replayed.outcomes()
    else:
        behaviour = replayed.constructed_scores(model.choice).add_(replayed.log_weights).softmax(1)
        refusal = behaviour[:, :0]
        rewards = replayed.constructed_scores(model.adversary)
        truth = torch.zeros_like(behaviour).scatter_(1, replayed.steps.items[:, :1], 1)
    concentration = behaviour.square().sum(1) + refusal.square().sum(1)
    return (((behaviour - truth) * rewards).sum(1) - concentration / eta).mean()
