"""Cascading DQN (Chen et al., ICML 2019, arXiv 1812.10613).

Head j values a slate's first j items, so the best slate costs k passes over the candidates.
Every head regresses on one target: L = Σ_j (y − Q^j(s, a_1..a_j))², y = r + γ Q̄^k(s′, cascade(s′)).
"""

import torch
from torch import Tensor, nn

from rlrecsys.agents.agent import Layout, Transitions
from rlrecsys.agents.nn.layers import ObservationEncoder, only
from rlrecsys.agents.nn.slots import SlotHeads
from rlrecsys.agents.slate.q_learning import QAgent, QConfig
from rlrecsys.core.observation import Observation, Slates


class CascadeDQN(QAgent[QConfig]):
    """Q^j = the value of the user and the earlier items + P(click on a_j) × (its reward + what follows)."""

    name = "cascade-dqn"
    config_class = QConfig

    def __init__(self, config: QConfig, layout: Layout, item_features: Tensor) -> None:
        super().__init__(config, layout, item_features)
        self.encoder = ObservationEncoder(layout, config.width)
        self.heads = SlotHeads(self.encoder, layout.slate_size)
        self.value = nn.Linear(self.encoder.user_size, 1)

    def act(self, observation: Observation, k: int, generator: torch.Generator | None = None) -> Slates:
        user, candidates = self.encoder(observation, self.item_features)
        return self.heads.fill(user, candidates, observation.mask, k, candidates.gains)

    def prefix_values(self, observation: Observation, choices: Tensor) -> Tensor:
        """Q^j for each j [B, K]."""
        user, slate = self.encoder(only(observation, choices), self.item_features)
        summaries, later = self.heads(user, slate, slate)
        return self.value(summaries)[..., 0] + slate.gains(later.diagonal(dim1=1, dim2=2))

    def slate_values(self, observation: Observation, choices: Tensor) -> Tensor:
        return self.prefix_values(observation, choices)[:, -1]

    def later_values(self, observation: Observation, choices: Tensor) -> Tensor:
        user, slate = self.encoder(only(observation, choices), self.item_features)
        return self.heads(user, slate, slate)[1].diagonal(dim1=1, dim2=2)

    def predictions(self, batch: Transitions) -> Tensor:
        return self.prefix_values(batch.observation, batch.slates.choices)
