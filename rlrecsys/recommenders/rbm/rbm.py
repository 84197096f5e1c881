"""A restricted Boltzmann machine over items (Salakhutdinov, Mnih and Hinton 2007), unrolled for tuning."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, pad

from rlrecsys.core.policy import uniform_like

MOMENTUM, WEIGHT_DECAY = 0.5, 1e-4
NEVER = -12.0
"""The logit of an item that nobody has been seen to consume."""


class Rbm(nn.Module):
    """z = W₂ σ(W₁x + c) + b. The weights are buffers, which take the size of those that are loaded."""

    inward: Tensor  # W₁ [N, H]
    outward: Tensor  # W₂ [N, H]
    hidden_bias: Tensor  # c [H]
    item_bias: Tensor  # b [N]

    def __init__(self, hidden: int) -> None:
        super().__init__()
        for name in ("inward", "outward"):
            self.register_buffer(name, torch.zeros(0, hidden))
        self.register_buffer("hidden_bias", torch.zeros(hidden))
        self.register_buffer("item_bias", torch.zeros(0))

    def hidden(self, visible: Tensor) -> Tensor:
        return torch.addmm(self.hidden_bias, visible, self.inward).sigmoid()

    def forward(self, visible: Tensor) -> Tensor:
        return torch.addmm(self.item_bias, self.hidden(visible), self.outward.T)

    def requires_gradients(self, wanted: bool) -> None:
        for weights in self.buffers():
            weights.requires_grad_(wanted)

    def begin(self, means: Tensor, generator: torch.Generator) -> None:
        """From each item's mean input [N], which the biases alone then explain."""
        weights = 0.01 * torch.randn((len(means), len(self.hidden_bias)), generator=generator)
        self.inward, self.outward = weights, weights.clone()
        self.item_bias = means.logit().clamp(NEVER, -NEVER)

    def widen(self, items: int) -> None:
        added = items - len(self.item_bias)
        self.inward, self.outward = (
            pad(weights, (0, 0, 0, added)) for weights in (self.inward, self.outward)
        )
        self.item_bias = pad(self.item_bias, (0, added), value=NEVER)

    def contrast(
        self, batches: Iterable[Tensor], steps: int, rate: float, generator: torch.Generator
    ) -> None:
        """Contrastive divergence with tied weights. Hidden units are sampled, and visible ones are means."""
        weights = [self.inward, self.hidden_bias, self.item_bias]
        optimiser = torch.optim.SGD(weights, rate, MOMENTUM, maximize=True, fused=True)
        for visible in batches:
            hidden = imagined_hidden = self.hidden(visible)
            for _ in range(steps):
                drawn = (uniform_like(hidden, generator) < imagined_hidden).float()
                imagined = torch.addmm(self.item_bias, drawn, self.inward.T).sigmoid()
                imagined_hidden = self.hidden(imagined)
            both = torch.cat([visible, imagined])
            signed = torch.cat([hidden, -imagined_hidden]) / len(visible)
            self.inward.grad = torch.addmm(self.inward, both.T, signed, beta=-WEIGHT_DECAY)
            self.hidden_bias.grad, self.item_bias.grad = signed.sum(0), (visible - imagined).mean(0)
            optimiser.step()
        optimiser.zero_grad()
        self.outward = self.inward.clone()

    def introduce(self, items: Tensor, batches: Iterable[Tensor]) -> None:
        """Fit the outputs of `items` alone, by logistic regression on the hidden units.

        A policy gradient only moves what is near the top, so it would never find a new item.
        """
        weights = torch.zeros((len(items), len(self.hidden_bias)), requires_grad=True)
        bias = self.item_bias[self.item_bias > NEVER].median().expand(len(items)).clone().requires_grad_()
        optimiser = torch.optim.Adam([weights], 0.01, weight_decay=1e-3)
        optimiser.add_param_group({"params": [bias], "lr": 0.05, "weight_decay": 0})
        for visible in batches:
            logits = self.hidden(visible) @ weights.T + bias
            optimiser.zero_grad()
            loss = binary_cross_entropy_with_logits(logits, visible[:, items], reduction="sum")
            (loss / len(visible)).backward()
            optimiser.step()
        self.outward[items], self.item_bias[items] = weights.detach(), bias.detach()
