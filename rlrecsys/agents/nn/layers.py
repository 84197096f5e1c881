"""The encoding of an observation that all methods share."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, pad

from rlrecsys.agents.agent import AgentConfig, Layout
from rlrecsys.core.batch import Batch
from rlrecsys.core.observation import NO_ITEM, Observation


def zeroed(layer: nn.Linear) -> nn.Linear:
    """An output layer that starts at zero, so that an untrained agent is its supervised model."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def at(tensor: Tensor, choices: Tensor) -> Tensor:
    """The entries of [B, C, ...] for the candidates `choices` [B, K]. An unfilled slot reads candidate 0."""
    return tensor.gather(1, choices.clamp(min=0)) if tensor.dim() == 2 else tensor[_places(choices)]


def _places(choices: Tensor) -> tuple[Tensor, Tensor]:
    return torch.arange(len(choices), device=choices.device)[:, None], choices.clamp(min=0)


def only(observation: Observation, choices: Tensor) -> Observation:
    """The observation cut down to the candidates `choices`, which is all that most losses need."""
    chosen = replace(observation, context=observation.mask, history=None, hidden=None).map(
        lambda tensor: at(tensor, choices)
    )
    items = observation.items_at(choices).clamp(min=0)
    return replace(chosen, mask=choices != NO_ITEM, context=observation.context, candidates=items)


def context_and_one(observation: Observation) -> Tensor:
    """A network's input [B, F + 1]. The constant is there because a world may have no context at all."""
    return pad(observation.context, (0, 1), value=1)


def points(observation: Observation, item_features: Tensor) -> Tensor:
    """Where the candidates lie [B, C, D], for an actor that answers with vectors."""
    items, own = item_features[observation.candidate_items], observation.candidate_features
    return items if own is None else torch.cat([items, own], 2)


@dataclass
class Candidates(Batch):
    vectors: Tensor  # [B, C, H] each candidate as it stands to this user
    groups: Tensor  # [B, C] long
    chances: Tensor  # [B, C] a supervised model's chance of a click; 1 without one, and 0 where masked
    values: Tensor  # [B, C] its reward for that click; 0 without one

    def at(self, choices: Tensor) -> "Candidates":
        return self[_places(choices)]

    def gains(self, later: Tensor | float) -> Tensor:
        """The chance of a click × (its reward + what it is worth `later`)."""
        return self.chances * (self.values + later)


def starting_logits(observation: Observation) -> Tensor:
    """The log of the reward expected now, plus the long-term value [B, C]: where a policy starts."""
    logits = torch.zeros_like(observation.mask, dtype=torch.float)
    if observation.click_chances is not None:
        logits += observation.click_chances.clamp(min=1e-9).log()
    if observation.click_values is not None:
        logits += observation.click_values.clamp(min=0.05).log()
    return logits if observation.long_term_values is None else logits + observation.long_term_values


class ObservationEncoder(nn.Module):
    def __init__(self, layout: Layout, width: int) -> None:
        super().__init__()
        self.user_size, self.candidate_size = 2 * width, width + layout.candidate_feature_size
        self.context = nn.Sequential(
            nn.Linear(layout.context_size + 1, 3 * width), nn.ELU(), nn.Linear(3 * width, self.user_size)
        )
        self.shift = nn.Linear(self.user_size, width, bias=False)
        self.item = nn.Linear(layout.item_feature_size, width)
        self.own = nn.Parameter(torch.randn(layout.candidate_feature_size, width) / 3)

    def forward(self, observation: Observation, item_features: Tensor) -> tuple[Tensor, Candidates]:
        user = self.user(observation)
        return user, self.candidates(observation, user, item_features)

    def user(self, observation: Observation) -> Tensor:
        return self.context(context_and_one(observation))

    def candidates(self, observation: Observation, user: Tensor, item_features: Tensor) -> Candidates:
        items, own, mask = observation.candidate_items, observation.candidate_features, observation.mask
        if len(item_features) < items.numel():  # map whichever is fewer
            vectors = embedding(items.flatten(), self.item(item_features))
        else:
            vectors = self.item(item_features[items.flatten()])
        if own is not None:
            vectors = vectors.addmm_(own.flatten(0, 1), self.own)
        vectors = (vectors.unflatten(0, items.shape) + self.shift(user)[:, None]).relu_()
        return Candidates(
            vectors if own is None else torch.cat([vectors, own], 2),
            items if observation.candidate_groups is None else observation.candidate_groups,
            mask.float() if observation.click_chances is None else mask * observation.click_chances,
            0.0 * mask if observation.click_values is None else observation.click_values,
        )


class StateValue(nn.Module):
    """V(s) [...], from the context, and in training also from what only the simulator knows."""

    def __init__(self, layout: Layout, config: AgentConfig) -> None:
        super().__init__()
        width = 2 * config.width
        self.layers = nn.Sequential(
            nn.Linear(layout.context_size + 1, width),
            nn.ELU(),
            nn.Linear(width, width),
            nn.ELU(),
            nn.Linear(width, 1),
        )
        self.privileged = zeroed(nn.Linear(layout.hidden_size, width)) if layout.hidden_size else None
        self.scale = 1 / max(1 - config.gamma, 0.1)  # so that the network's outputs stay near 1

    def forward(self, observation: Observation) -> Tensor:
        first = self.layers[0](context_and_one(observation))
        if self.privileged is not None and observation.hidden is not None:
            first = first + self.privileged(observation.hidden)
        return self.scale * self.layers[1:](first)[..., 0]
