"""Building a slate one slot at a time, each in view of the earlier ones."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import elu

from rlrecsys.agents.nn.layers import Candidates, ObservationEncoder, zeroed
from rlrecsys.core.observation import NO_ITEM, Slates
from rlrecsys.core.policy import MASKED, top_slates, uniform_like


class SlotHeads(nn.Module):
    """Scores a candidate for a slot by a query, and by how crowded its group is in the earlier slots.

    Both come from a summary of the user and of the earlier items, each weighed by its chance of a click.
    """

    def __init__(self, encoder: ObservationEncoder, slots: int) -> None:
        super().__init__()
        self.slots = nn.Parameter(torch.zeros(slots, encoder.user_size))
        self.earlier = nn.Linear(encoder.candidate_size, encoder.user_size, bias=False)
        self.output = zeroed(nn.Linear(encoder.user_size, encoder.candidate_size + 1))

    def forward(self, user: Tensor, slate: Candidates, candidates: Candidates) -> tuple[Tensor, Tensor]:
        """For each slot of a known `slate`: its summary [B, K, H], and each candidate's score [B, K, C]."""
        earlier, crowding = (each.cumsum(1) - each for each in _imprints(slate, candidates))
        return self._scores(user[:, None] + self.slots[: earlier.shape[1]], earlier, crowding, candidates)

    def fill(
        self, user: Tensor, candidates: Candidates, mask: Tensor, k: int, rank: Callable[[Tensor], Tensor],
        generator: torch.Generator | None = None,
    ) -> Slates:  # fmt: skip
        """Fill the slots in turn by `rank(scores)` [B, C]; see `fill_slots`."""
        earlier = torch.zeros_like(candidates.vectors[:, :1])
        crowding = torch.zeros_like(candidates.chances[:, None])

        def ranks(slot: int, last: Tensor) -> Tensor:
            if slot:
                vectors, crowd = _imprints(candidates.at(last), candidates)
                earlier.add_(vectors)
                crowding.add_(crowd)
            return rank(
                self._scores(user[:, None] + self.slots[slot], earlier, crowding, candidates)[1][:, 0]
            )

        return fill_slots(ranks, mask, k, generator)

    def _scores(
        self, user: Tensor, earlier: Tensor, crowding: Tensor, candidates: Candidates
    ) -> tuple[Tensor, Tensor]:
        summaries = elu(user + self.earlier(earlier))
        outputs = self.output(summaries)
        queries, aversion = outputs[..., 1:], outputs[..., :1]
        return summaries, torch.addcmul((candidates.vectors @ queries.mT).mT, aversion, crowding)


def _imprints(slate: Candidates, candidates: Candidates) -> tuple[Tensor, Tensor]:
    """What each item of a slate adds to the summary [B, K, H] and to each candidate's crowding [B, K, C]."""
    weights = slate.chances[..., None]
    return weights * slate.vectors, weights * (slate.groups[..., None] == candidates.groups[:, None])


def fill_slots(
    scores: Callable[[int, Tensor], Tensor], mask: Tensor, k: int, generator: torch.Generator | None = None
) -> Slates:
    """Give each slot in turn to the best free candidate, or with a generator to a draw from the softmax.

    `scores` is called with the slot and the choice for the slot before [B, 1], and returns [B, C].
    """
    barred, choice = MASKED * ~mask, mask[:, :0].long()
    slots = []
    for slot in range(k):
        logits = scores(slot, choice) + barred
        if generator is None:
            score, choice = logits.max(1, keepdim=True)
            chance = torch.ones_like(score)
        else:
            chances = logits.softmax(1)
            bounds = chances.cumsum(1)
            choice = torch.searchsorted(bounds, (1 - uniform_like(bounds[:, :1], generator)) * bounds[:, -1:])
            score, chance = logits.gather(1, choice), chances.gather(1, choice)
        barred.scatter_(1, choice, MASKED)
        slots.append((choice, score, chance))
    choices, best, propensities = (torch.cat(column, 1) for column in zip(*slots, strict=True))
    filled = best > MASKED / 2
    return Slates(choices.where(filled, NO_ITEM), best * filled, propensities * filled)


def filled_at_random(kept: Tensor, mask: Tensor, generator: torch.Generator) -> Slates:
    """The choices `kept` [B, K] in their order, and then a random candidate for each that is NO_ITEM."""
    k = kept.shape[1]
    leads = 2.0 * (kept != NO_ITEM) * torch.arange(k, 0, -1, device=kept.device)
    return top_slates(uniform_like(mask, generator).scatter_add(1, kept.clamp(min=0), leads), mask, k)
