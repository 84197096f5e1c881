"""Layers that several methods share."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import elu, embedding, pad

from rlrecsys.agents.agent import Layout
from rlrecsys.core.observation import NO_ITEM, Observation, Slates
from rlrecsys.core.policy import MASKED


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
        self,
        user: Tensor,
        vectors: Tensor,
        weights: Tensor,
        mask: Tensor,
        k: int,
        rank: Callable[[Tensor], Tensor],
    ) -> Slates:
        """Give each slot in turn to the free candidate that is highest in `rank(query · vector)` [B, C]."""
        earlier, taken = torch.zeros_like(user), MASKED * ~mask
        rows = torch.arange(len(user), device=user.device)
        slots = []
        for slot in self.slots[:k]:
            query = self.query(elu(user + slot + self.earlier(earlier)))
            score, choice = (rank((query[:, None] @ vectors.mT)[:, 0]) + taken).max(1)
            taken[rows, choice] = MASKED
            earlier = earlier + weights[rows, choice, None] * vectors[rows, choice]
            slots.append((choice, score))
        choices, scores = (torch.stack(column, 1) for column in zip(*slots, strict=True))
        filled = scores > MASKED / 2
        return Slates(choices.where(filled, NO_ITEM), scores * filled, filled.float())
