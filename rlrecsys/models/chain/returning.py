"""Later visits, as page agents see them."""

from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, pad

from rlrecsys.core.observation import Observation
from rlrecsys.models.chain.recent_history import RecentHistory
from rlrecsys.models.chain.shape import ChainShape


class Returning(nn.Module):
    effects: Tensor  # [N] what a click on each modelled item adds to the log-odds of a return
    usual: Tensor  # the chance of one

    def __init__(self, effects: Tensor, usual: float) -> None:
        super().__init__()
        self.register_buffer("effects", effects.clone())
        self.register_buffer("usual", torch.tensor(usual))

    def resized(self, items: int) -> "Returning":
        return Returning(pad(self.effects, (0, items - len(self.effects))), float(self.usual))

    def forward(self, seen: Observation, recent: RecentHistory, shape: ChainShape) -> Observation:
        """With each candidate's effect as a feature, and with leaving as a move to an entrance, in part."""
        assert seen.moves is not None
        assert seen.candidate_features is not None
        effects = pad(self.effects, (0, 1))  # for no item, and for one that is not modelled
        this_visit = recent.ends.flip(1).cumsum(1).flip(1) == 0
        goodwill, own = (
            (effects[recent.items] * this_visit).sum(1, keepdim=True),
            effects[seen.candidate_items],
        )
        back = (self.usual.logit() + goodwill + pad(own, (1, 0))).sigmoid()[..., None]
        entrances = normalize(own.new_tensor([page.opens * page.share for page in shape.pages]), p=1, dim=0)
        onward, leaving = seen.moves.exp().tensor_split([-1], 2)
        return replace(
            seen,
            context=torch.cat([seen.context, goodwill], 1),
            candidate_features=torch.cat([seen.candidate_features, own[..., None]], 2),
            moves=(torch.cat([onward + leaving * back * entrances, leaving * (1 - back)], 2) + 1e-9).log(),
        )
