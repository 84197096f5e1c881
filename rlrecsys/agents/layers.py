"""Layers that several methods share."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import elu, embedding, pad

from rlrecsys.agents.agent import Layout
from rlrecsys.core.observation import NO_ITEM, Observation, Slates
from rlrecsys.core.policy import MASKED, uniform_like


def zeroed(layer: nn.Linear) -> nn.Linear:
    """An output layer that starts at zero, so that an untrained agent is its supervised model."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def at(tensor: Tensor, choices: Tensor) -> Tensor:
    """The entries of [B, C, ...] for the candidates `choices` [B, K]. An unfilled slot reads candidate 0."""
    return tensor[torch.arange(len(tensor), device=tensor.device)[:, None], choices.clamp(min=0)]


def only(observation: Observation, choices: Tensor) -> Observation:
    """The observation cut down to the candidates `choices`, which is all that most losses need."""
    per_candidate = (observation.candidate_features, observation.click_chances, observation.click_values)
    features, chances, values = (None if tensor is None else at(tensor, choices) for tensor in per_candidate)
    items = observation.items_at(choices).clamp(min=0)
    return Observation(choices >= 0, observation.context, None, items, features, chances, values)


def supervised(observation: Observation) -> tuple[Tensor, Tensor]:
    """Each candidate's click chance and click value [B, C]: 1 and 0 where no model has said."""
    if observation.click_chances is None or observation.click_values is None:
        ones = torch.ones_like(observation.mask, dtype=torch.float)
        return ones, 0 * ones
    return observation.click_chances, observation.click_values


class ObservationEncoder(nn.Module):
    """One vector a user [B, H], and one for each candidate as it stands to that user [B, C, H]."""

    def __init__(self, layout: Layout, width: int) -> None:
        super().__init__()
        self.context = nn.Sequential(
            nn.Linear(layout.context_size + 1, 2 * width), nn.ELU(), nn.Linear(2 * width, 2 * width)
        )
        self.item = nn.Linear(layout.item_feature_size, width)
        self.own = nn.Parameter(torch.randn(layout.candidate_feature_size, width) / 3)

    def forward(self, observation: Observation, item_features: Tensor) -> tuple[Tensor, Tensor]:
        # The constant input lets a world have no context at all.
        user, shift = self.context(pad(observation.context, (0, 1), value=1)).chunk(2, dim=1)
        items = observation.candidates
        if items is None:
            vectors = self.item(item_features[: observation.mask.shape[1]]) + shift[:, None]
        elif len(item_features) < items.numel():  # map whichever is fewer
            vectors = embedding(items, self.item(item_features)).add_(shift[:, None])
        else:
            vectors = self.item(item_features[items]) + shift[:, None]
        if observation.candidate_features is not None:
            vectors.flatten(0, 1).addmm_(observation.candidate_features.flatten(0, 1), self.own)
        return user, vectors.relu_()


class SlotHeads(nn.Module):
    """For each slot, a summary of the user and the earlier slots, and from it a query for the candidates."""

    def __init__(self, layout: Layout, width: int) -> None:
        super().__init__()
        self.slots = nn.Parameter(torch.zeros(layout.slate_size, width))
        self.earlier = nn.Linear(width, width, bias=False)
        self.query = zeroed(nn.Linear(width, width))

    def forward(self, user: Tensor, chosen: Tensor) -> tuple[Tensor, Tensor]:
        """Summaries and queries of all slots of known slates [B, K, H], given their weighted vectors."""
        summaries = elu(
            user[:, None] + self.slots[: chosen.shape[1]] + self.earlier(chosen.cumsum(1) - chosen)
        )
        return summaries, self.query(summaries)

    def fill(
        self, user: Tensor, vectors: Tensor, weights: Tensor, mask: Tensor, k: int,
        rank: Callable[[Tensor], Tensor], generator: torch.Generator | None = None,
    ) -> Slates:  # fmt: skip
        """Fill the slots in turn by `rank(query · vector)` [B, C]; see `fill_slots`."""
        earlier = torch.zeros_like(user)

        def scores(slot: int, last: Tensor) -> Tensor:
            nonlocal earlier
            if slot:
                earlier = earlier + (at(weights, last)[..., None] * at(vectors, last))[:, 0]
            query = self.query(elu(user + self.slots[slot] + self.earlier(earlier)))
            return rank((query[:, None] @ vectors.mT)[:, 0])

        return fill_slots(scores, mask, k, generator)


def fill_slots(
    scores: Callable[[int, Tensor], Tensor], mask: Tensor, k: int, generator: torch.Generator | None = None
) -> Slates:
    """Give each slot in turn to the best free candidate, or with a generator to a draw from the softmax.

    `scores` is called with the slot and the choice for the slot before [B, 1], and returns [B, C].
    """
    barred, choice = MASKED * ~mask, mask[:, :0].long()
    slots = []
    for slot in range(k):
        logits = scores(slot, choice) + barred
        if generator is None:
            score, choice = logits.max(1, keepdim=True)
            chance = torch.ones_like(score)
        else:
            chances = logits.softmax(1)
            bounds = chances.cumsum(1)
            choice = torch.searchsorted(bounds, (1 - uniform_like(bounds[:, :1], generator)) * bounds[:, -1:])
            score, chance = logits.gather(1, choice), chances.gather(1, choice)
        barred.scatter_(1, choice, MASKED)
        slots.append((choice, score, chance))
    choices, best, propensities = (torch.cat(column, 1) for column in zip(*slots, strict=True))
    filled = best > MASKED / 2
    return Slates(choices.where(filled, NO_ITEM), best * filled, propensities * filled)
