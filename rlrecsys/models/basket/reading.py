"""What the denoising agents see of a history, on the batched path and in the turn-taking view alike."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from rlrecsys.core.batch import Batch
from rlrecsys.core.observation import NO_ITEM
from rlrecsys.models.basket.purchases import in_baskets

TRAITS, LINKS = 5, 2


@dataclass
class BasketEncoding(Batch):
    """A basket is the mean of its purchases."""

    members: Tensor  # [B, T, L]: 1 where a purchase is in a basket
    targets: Tensor  # [B, M, D]
    purchases: Tensor  # [B, L, D + TRAITS]
    baskets: Tensor  # [B, T, D + TRAITS]
    purchase_links: Tensor  # [B, M, L, LINKS]: whether it is the target, and how like it
    basket_links: Tensor  # [B, M, T, LINKS]

    @classmethod
    def of(cls, item_vectors: Tensor, items: Tensor, ages: Tensor, targets: Tensor) -> Self:
        """For purchases [B, L], each so many baskets ago, and candidates [B, M]."""
        vectors, aims = item_vectors[items], item_vectors[targets]
        members = in_baskets(ages, items != NO_ITEM)
        means = members / members.sum(2, keepdim=True).clamp(min=1)
        purchases = torch.cat([2 * vectors, _traits(items, ages, vectors, members)], 2)
        links = 2 * torch.stack([(targets[..., None] == items[:, None]).float(), aims @ vectors.mT], 3)
        basket_links = (links.mT.flatten(1, 2) @ means.mT).unflatten(1, (-1, LINKS)).mT
        return cls(members, aims, purchases, means @ purchases, links, basket_links)


def _traits(items: Tensor, ages: Tensor, vectors: Tensor, members: Tensor) -> Tensor:
    """How old each purchase is, how often it recurs, and how well it fits its basket and the others."""
    own = members.mT @ (members @ vectors)
    others = (members.sum(1, keepdim=True) @ vectors) - own
    traits = [
        0.7**ages,
        (items[..., None] == items[:, None]).sum(2).log(),
        (members.mT @ members.sum(2, keepdim=True))[..., 0].log1p() / 2,
        *(2 * (vectors * normalize(company, dim=2, eps=1e-3)).sum(2) for company in (own - vectors, others)),
    ]
    return torch.stack(traits, 2)
