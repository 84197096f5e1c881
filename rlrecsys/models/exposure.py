"""A model of the logging policy, which is needed only while fitting.

That policy may know what the log does not, and show each user what suits them. Ignoring this makes every
item look suitable for everyone. So the slates themselves count as evidence of the user's hidden kind.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, logsigmoid

from rlrecsys.models.scoring import scored_part
from rlrecsys.models.state import DECAYS, UserState

RIVALS = 256
"""How many of a batch's items estimate the softmax's denominator."""


class Exposure(nn.Module):
    """A slate is either aimed, by the user's state and kind, or drawn blindly by popularity."""

    def __init__(self, width: int, context_size: int) -> None:
        super().__init__()
        self.query = nn.Linear((1 + len(DECAYS)) * width + context_size, width)
        self.popularity = nn.Parameter(torch.zeros(width))
        self.favour = nn.Parameter(torch.zeros(width))
        self.knowledge = nn.Parameter(torch.ones(()))  # how much of the taste the policy sees
        self.aim = nn.Parameter(torch.full((2,), 0.25))

    def forward(
        self, state: UserState, context: Tensor, drift: Tensor, tastes: Tensor, items: Tensor, listed: Tensor, vectors: Tensor,
        generator: torch.Generator | None,
    ) -> tuple[Tensor, Tensor, Tensor]:  # fmt: skip
        """The log-likelihoods of slates [B, Z] for users who then look at them, and for those who do not."""
        own = scored_part(self.query(torch.cat([state.summary, state.clicked.flatten(1), context], 1)))
        queries = own + self.knowledge * drift + scored_part(self.favour)
        tastes, popularity = self.knowledge * scored_part(tastes), scored_part(self.popularity)
        shown, sizes = embedding(items.clamp(min=0), vectors), listed.sum(1, keepdim=True)
        total = (shown * listed[..., None]).sum(1)

        rivals = vectors[torch.randperm(len(vectors), generator=generator)[:RIVALS]]
        by_state, by_kind = (
            (queries @ rivals.T).clamp(-20, 20).exp(),
            (rivals @ tastes.T).clamp(-20, 20).exp(),
        )
        norms = (by_state @ by_kind / len(rivals)).log()
        aimed = (total * queries).sum(1, keepdim=True) + total @ tastes.T - sizes * norms
        blind = total @ popularity[:, None] - sizes * (vectors @ popularity).exp().mean().log()
        looking, away = (
            torch.logaddexp(logsigmoid(aim) + aimed, logsigmoid(-aim) + blind) for aim in 8 * self.aim
        )
        spread = rivals.detach().var(0, correction=0).mean()
        return (
            looking,
            away,
            spread * (own.square().sum(1) + (self.knowledge.detach().clamp(min=1) * drift).square().sum(1)),
        )
