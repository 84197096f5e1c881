"""The learned stage of the next-item and next-basket rankers: a small network over a candidate's features."""

import torch
from torch import Tensor, nn

SAMPLE = 2000
"""So many short lists settle each feature's scale."""


class Reranker(nn.Module):
    """The first feature is the logit that it starts from, and the network learns what to add."""

    centre: Tensor
    spread: Tensor

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(inputs))
        self.register_buffer("spread", torch.ones(inputs))
        self.network = nn.Sequential(
            nn.Linear(inputs, width),
            nn.SiLU(),
            nn.Linear(width, width // 2),
            nn.SiLU(),
            nn.Linear(width // 2, 1),
        )

    def forward(self, features: Tensor) -> Tensor:
        """Logits [B, M] of features [B, M, F]."""
        return features[..., 0] + self.network(((features - self.centre) / self.spread).clamp(-8, 8))[..., 0]

    def fit_scales(self, features: Tensor) -> None:
        sample = features[:: 1 + len(features) // SAMPLE].flatten(0, 1).float()
        self.centre, deviations = sample.mean(0), sample.std(0, correction=0)
        self.spread = deviations.where(deviations > 1e-3, torch.inf)  # what never varied is ignored

    def silence(self) -> None:
        """Leave the logits where they start."""
        for weights in self.network[-1].parameters():
            nn.init.zeros_(weights)
