"""The one interface of agents and baselines, and the two ways to turn scores into slates."""

from typing import Protocol

import torch
from torch import Tensor
from torch.nn.functional import pad

from rlrecsys.core.observation import NO_ITEM, Observation, Slates
from rlrecsys.core.top_k import top_k

MASKED = -1e9
"""The score of a forbidden candidate. It is finite, because -inf turns gradients into NaN."""


class Policy(Protocol):
    def act(self, observation: Observation, k: int, generator: torch.Generator | None = None) -> Slates:
        """Exactly `k` slots for each user. Only a policy that samples uses `generator`."""


class HistoryPolicy(Protocol):
    """What is evaluated on a log and served: it reads the last `memory` steps, and ranks the catalogue."""

    @property
    def memory(self) -> int: ...

    def recommend(
        self, observation: Observation, k: int, generator: torch.Generator | None = None
    ) -> Slates: ...


class RandomPolicy:
    def act(self, observation: Observation, k: int, generator: torch.Generator | None = None) -> Slates:
        mask = observation.mask
        slates = top_slates(uniform_like(mask, generator), mask, k)
        still_free = mask.count_nonzero(1)[:, None] - torch.arange(k, device=mask.device)
        return Slates(slates.choices, 0 * slates.scores, slates.propensities / still_free.clamp(min=1))


def top_slates(scores: Tensor, mask: Tensor, k: int) -> Slates:
    """The `k` allowed candidates of highest score [B, C]."""
    best, choices = top_k(scores, mask, min(k, scores.shape[1]), MASKED)
    filled = mask.gather(1, choices)
    if unfilled := k - choices.shape[1]:
        best, choices, filled = (pad(each, (0, unfilled)) for each in (best, choices, filled))
    return Slates(choices.where(filled, NO_ITEM), best * filled, filled.float())


def followed_by_best(found: Tensor, ranking: Tensor, k: int) -> Tensor:
    """The candidates `found`, then the `k` best others of a `lowered` `ranking` [B, C], which is overwritten.

    One mask thus serves many rankings. Where `found` has a NO_ITEM, no candidate may be left.
    """
    ranking.scatter_(1, found.clamp(min=0), MASKED)
    best, choices = top_k(ranking, None, count := min(k, ranking.shape[1]), MASKED)
    choices = choices.masked_fill_(best < MASKED / 2, NO_ITEM)
    return torch.cat([found, pad(choices, (0, k - count), value=NO_ITEM) if count < k else choices], 1)


def sampled_slates(logits: Tensor, mask: Tensor, k: int, generator: torch.Generator | None) -> Slates:
    """`k` draws without replacement from softmax(logits): a Plackett-Luce slate."""
    choices = top_slates(logits + gumbel_like(logits, generator), mask, k).choices
    filled = choices != NO_ITEM
    scores = logits.gather(1, choices.clamp(min=0)) * filled
    return Slates(choices, scores, slot_log_probabilities(logits, mask, choices).exp() * filled)


def slot_log_probabilities(logits: Tensor, mask: Tensor, choices: Tensor) -> Tensor:
    """Plackett-Luce log-probability of each slot given the earlier ones [B, K]; 0 for an unfilled slot."""
    filled = choices != NO_ITEM
    columns = choices.where(filled, logits.shape[1])  # unfilled slots point at an extra, masked column
    logits = pad(logits.masked_fill(~mask, MASKED), (0, 1), value=MASKED)
    chosen = logits.gather(1, columns)
    never_chosen = logits.scatter(1, columns, MASKED).logsumexp(1, keepdim=True)
    still_to_choose = chosen.flip(1).logcumsumexp(1).flip(1)
    return (chosen - torch.logaddexp(still_to_choose, never_chosen)) * filled


def uniform_like(tensor: Tensor, generator: torch.Generator | None) -> Tensor:
    return torch.rand(tensor.shape, generator=generator, device=tensor.device)


def gumbel_like(tensor: Tensor, generator: torch.Generator | None) -> Tensor:
    return -(-uniform_like(tensor, generator).clamp(min=1e-10).log()).log()


def varied_top(
    scores: Tensor, mask: Tensor, groups: Tensor, size: int, first: Tensor, group_count: int = 0
) -> Tensor:
    """A short list [B, size]: the items `first`, then a `varied` choice of the best 3 × `size` others."""
    others = top_slates(scores, without(mask, first), 3 * size).choices
    return varied(first, others, groups, size, group_count)


def varied(first: Tensor, others: Tensor, groups: Tensor, size: int, group_count: int = 0) -> Tensor:
    """`first`, then `others` up to `size`, spread over `groups` [C] or [B, C].

    A list that holds one kind of thing leaves an agent nothing to decide, so past a sixth of the list
    a group gives way to any other.
    """
    pool = torch.cat([first, others], 1)
    kinds = groups[pool] if groups.dim() == 1 else groups.gather(1, pool.clamp(min=0))
    shape = kinds.shape[0], group_count or int(kinds.max()) + 1, kinds.shape[1]
    tally = kinds.new_zeros(shape, dtype=torch.int16).scatter_(1, kinds[:, None], 1).cumsum_(2)
    places = tally.gather(1, kinds[:, None])[:, 0, first.shape[1] :]
    demoted = (places > size // 6).char() + 2 * (others == NO_ITEM).char()
    return torch.cat([first, others.gather(1, demoted.argsort(dim=1, stable=True))], 1)[:, :size]


def at_choices(values: Tensor, choices: Tensor, wanted: Tensor, otherwise: float) -> Tensor:
    """The `values` [B, K] that go with `choices` [B, K], for each of `wanted` [B, M]."""
    found, slots = (wanted[..., None] == choices[:, None]).max(2)
    return values.gather(1, slots).where(found & (wanted != NO_ITEM), otherwise)


def without(mask: Tensor, choices: Tensor) -> Tensor:
    """`mask` [B, C] less the candidates `choices` [B, K]."""
    return pad(mask, (0, 1)).scatter_(1, choices.where(choices != NO_ITEM, mask.shape[1]), 0)[:, :-1]
