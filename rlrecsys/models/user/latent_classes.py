"""Latent classes of user, each with a lasting taste."""

from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, linear

from rlrecsys.models.user.scoring import Preference, scored_part


class LatentClasses(nn.Module):
    """A class scores an item by (scale × (its taste + the state's query) + everyone's pull) · vector.

    The logging policy is modelled with the same tastes and queries, so clicks need only fix the scale.
    """

    def __init__(self, count: int, width: int) -> None:
        super().__init__()
        self.tastes = nn.Parameter(torch.randn(count, width) * 0.3 * (count > 1))
        self.eagerness = nn.Parameter(torch.zeros(count))
        self.prior = nn.Parameter(torch.zeros(count))
        self.sharpness = nn.Parameter(torch.zeros(()))
        self.pull = nn.Parameter(torch.zeros(width))

    def scores(self, preference: Preference, items: Tensor, vectors: Tensor) -> Tensor:
        """Of each user's `items`, were the user of each class [B, K, Z]."""
        lasting = linear(embedding(items.clamp(min=0), vectors), self._scaled(self.tastes), self.eagerness)
        return lasting + self._for_clicks(preference).of(items, vectors)[..., None]

    def expected(self, preference: Preference, chances: Tensor) -> Preference:
        """At the mean over the classes, which have these `chances` [B, Z]."""
        query, offset = (
            preference.query + chances @ self.tastes,
            preference.offset + chances @ self.eagerness[:, None],
        )
        return self._for_clicks(replace(preference, query=query, offset=offset))

    def _for_clicks(self, preference: Preference) -> Preference:
        return replace(preference, query=self._scaled(preference.query) + scored_part(self.pull))

    def _scaled(self, queries: Tensor) -> Tensor:
        return (3 * self.sharpness).exp() * scored_part(queries)
