"""Slate-MDP (Sunehag et al. 2015, arXiv 1512.01124).

DQN on whole slates: Q reads the concatenated items. A slate is built slot by slot, by trying each
candidate in the current slot and in all the slots after it.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import elu

from rlrecsys.agents.agent import Layout
from rlrecsys.agents.nn.layers import ObservationEncoder, at, only, zeroed
from rlrecsys.agents.nn.slots import fill_slots
from rlrecsys.agents.slate.q_learning import QAgent, QConfig
from rlrecsys.core.observation import Observation, Slates


class SlateMDP(QAgent[QConfig]):
    """Q = what the supervised model expects now + w · act(user + Σ_j W_j item_j)."""

    name = "slate-mdp"
    config_class = QConfig

    def __init__(self, config: QConfig, layout: Layout, item_features: Tensor) -> None:
        super().__init__(config, layout, item_features)
        self.encoder = ObservationEncoder(layout, config.width)
        size, hidden = self.encoder.candidate_size, config.width
        self.slots = nn.Parameter(
            (torch.randn(size, hidden) / size**0.5 / layout.slate_size).repeat(layout.slate_size, 1, 1)
        )
        self.user = nn.Linear(self.encoder.user_size, hidden + 1)
        self.output = zeroed(nn.Linear(hidden, 1))

    def act(self, observation: Observation, k: int, generator: torch.Generator | None = None) -> Slates:
        user, candidates = self.encoder(observation, self.item_features)
        settled = self.user(user)[:, None, 1:]

        def values(slot: int, last: Tensor) -> Tensor:
            if slot:
                settled.add_(at(candidates.vectors, last) @ self.slots[slot - 1])
            hidden = settled + candidates.vectors @ self.slots[slot:].sum(0)
            return (len(self.slots) - slot) * candidates.gains(0) + self.output(elu(hidden))[..., 0]

        return fill_slots(values, observation.mask, k)

    def slate_values(self, observation: Observation, choices: Tensor) -> Tensor:
        user, slate = self.encoder(only(observation, choices), self.item_features)
        outputs = self.user(user)
        hidden = outputs[:, 1:] + slate.vectors.flatten(1) @ self.slots.flatten(0, 1)
        return outputs[:, 0] + slate.gains(0).sum(1) + self.output(elu(hidden))[:, 0]
