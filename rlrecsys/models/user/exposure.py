"""A model of the logging policy, which is needed only while fitting.

That policy may know what the log does not, and show each user what suits them. Ignoring this makes every
item look suitable for everyone. So the lists themselves count as evidence of the user's latent class.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, logsigmoid

from rlrecsys.core.observation import History
from rlrecsys.models.user.scoring import scored_part
from rlrecsys.models.user.state import DECAYS, UserState

RIVALS = 1024
"""How many of a batch's items estimate the softmax's denominator.

Its error is multiplied by all the items that a user was shown, and passes for evidence of their class.
"""


@dataclass
class ListOdds:
    """Log-likelihoods of the lists that were shown, against uniform draws."""

    if_looking: Tensor  # [B, Z] for a user of each class who then looks at the list
    if_away: Tensor  # [B, Z] and for one who does not
    drift: Tensor  # [B] the variance that the state adds to the scores

    def without(self, unconfounded: Tensor) -> "ListOdds":
        """A list that follows from the history is no more evidence: it would count that history twice."""
        telling = ~unconfounded[:, None]
        return ListOdds(self.if_looking * telling, self.if_away * telling, self.drift)


class Exposure(nn.Module):
    """A list is either aimed, by the user's state and class, or drawn blindly by popularity."""

    def __init__(self, width: int, context_size: int) -> None:
        super().__init__()
        self.query = nn.Linear((1 + len(DECAYS)) * width + context_size, width)
        self.favour = nn.Parameter(torch.zeros(width))  # in aimed lists, whoever the user
        self.popularity = nn.Parameter(torch.zeros(width))  # in blind ones
        self.knowledge = nn.Parameter(torch.ones(()))  # how much of the user's taste the policy sees
        self.aim = nn.Parameter(torch.full((2,), 0.25))

    def forward(
        self,
        state: UserState,
        context: Tensor,
        user_query: Tensor,
        tastes: Tensor,
        lists: History,
        vectors: Tensor,
        generator: torch.Generator | None,
    ) -> ListOdds:
        own = scored_part(self.query(torch.cat([state.summary, state.clicked.flatten(1), context], 1)))
        queries = own + self.knowledge * user_query + scored_part(self.favour)
        tastes, popularity = self.knowledge * scored_part(tastes), scored_part(self.popularity)
        sizes = lists.listed.sum(1, keepdim=True)
        total = (embedding(lists.items.clamp(min=0), vectors) * lists.listed[..., None]).sum(1)

        # The denominator for every pair of state and class is one matrix product.
        rivals = vectors[torch.randperm(len(vectors), generator=generator)[:RIVALS]]
        norms = (_odds(queries @ rivals.T) @ _odds(rivals @ tastes.T) / len(rivals)).log()
        aimed = (total * queries).sum(1, keepdim=True) + total @ tastes.T - sizes * norms
        blind = total @ popularity[:, None] - sizes * _odds(vectors @ popularity).mean().log()
        looking, away = (
            (logsigmoid(aim) + aimed).logaddexp(logsigmoid(-aim) + blind) for aim in 8 * self.aim
        )

        from_state = own.square() + (self.knowledge.detach().clamp(min=1) * user_query).square()
        return ListOdds(looking, away, from_state.sum(1) * rivals.detach().var(0, correction=0).mean())


def _odds(scores: Tensor) -> Tensor:
    return scores.clamp(-20, 20).exp()
