"""Cascading DQN (Chen et al., ICML 2019, arXiv 1812.10613).

Head j values a slate's first j items, so the best slate costs k passes over the candidates.
Every head regresses on one target: L = Σ_j (y − Q^j(s, a_1..a_j))², y = r + γ Q̄^k(s′, cascade(s′)).
"""

from typing import Self

import torch
from torch import Tensor, nn

from rlrecsys.agents.agent import Layout, Transitions
from rlrecsys.agents.layers import ObservationEncoder, SlotHeads, only, supervised
from rlrecsys.agents.q_learning import QAgent, QConfig
from rlrecsys.core.observation import Observation, Slates


class CascadeDQN(QAgent[QConfig]):
    """Q^j = the value of the user and the earlier items + P(click on a_j) × (its reward + what follows)."""

    name = "cascade-dqn"
    config_class = QConfig

    def __init__(self, config: QConfig, layout: Layout, item_features: Tensor) -> None:
        super().__init__(config, layout, item_features)
        self.encoder = ObservationEncoder(layout, config.width)
        self.heads = SlotHeads(layout, config.width)
        self.value = nn.Linear(config.width, 1)

    def act(self, observation: Observation, k: int, generator: torch.Generator | None = None) -> Slates:
        user, vectors = self.encoder(observation, self.item_features)
        chances, values = supervised(observation)
        return self.heads.fill(
            user, vectors, chances, observation.mask, k, lambda later: chances * (values + later)
        )

    def prefix_values(self, observation: Observation, choices: Tensor) -> Tensor:
        """Q^j for each j [B, K]."""
        slate = only(observation, choices)
        user, vectors = self.encoder(slate, self.item_features)
        chances, values = supervised(slate)
        chances = chances * slate.mask
        summaries, queries = self.heads(user, chances[..., None] * vectors)
        return self.value(summaries)[..., 0] + chances * (values + (queries * vectors).sum(2))

    def slate_values(self, observation: Observation, choices: Tensor) -> Tensor:
        return self.prefix_values(observation, choices)[:, -1]

    def loss(self, batch: Transitions, target: Self) -> Tensor:
        values = self.prefix_values(batch.observation, batch.slates.choices)
        return (values - self.td_targets(batch, target)[:, None]).square().mean(1)
