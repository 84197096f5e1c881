"""The world of HRL4Ba's agents: a recommender, a user's purchases, and candidates to clean them for.

An episode cleans one history for one target, and is over in one step. A row holds several episodes of one
history, since reading it is most of the work. The observation's candidates are the L purchases and then the M
targets. A slate has M × L slots, each with the number of its purchase if that is masked, or else NO_ITEM.

Half of the targets are from the basket that came next, and half are the recommender's own guesses. If
masking moves the target's logit by Δ, the chance that it is of the first kind moves from 1/2 to σ(Δ). The
reward is the gain in the log-probability of the truth, so it pays nothing to inflate every candidate.
"""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, pad

from rlrecsys.core.batch import Batch
from rlrecsys.core.errors import InputError
from rlrecsys.core.observation import NO_ITEM, Observation
from rlrecsys.core.sequences import Sequences
from rlrecsys.envs.world import Response, World
from rlrecsys.models.basket.folds import folds
from rlrecsys.models.basket.purchases import Purchases, basket_shares, histories
from rlrecsys.models.basket.scorer import BasketScorer, CandidateSignals, Shortlist

BASKETS, DRAWS = 20_000, 4
"""Past baskets that the world holds at most, and the targets of each kind that are drawn for each."""


@dataclass
class Cleaning(Batch):
    """Each user's latest purchases, with all that is needed to score M targets under any masks."""

    purchases: Purchases
    targets: Tensor  # [B, M] long
    links: Tensor  # [B, M, J, L]
    evidence: CandidateSignals

    @classmethod
    def of(cls, scorer: BasketScorer, latest: Purchases, shortlist: Shortlist, places: Tensor) -> Self:
        """For the candidates at `places` [B, M] of the short list."""
        picked = torch.arange(len(places))[:, None], places
        targets = shortlist.items[picked].clamp(min=0)
        return cls(latest, targets, scorer.links(latest, targets), shortlist.evidence[picked])

    def shifts(self, scorer: BasketScorer, masked: Tensor) -> Tensor:
        """How far each target's logit moves [B, M] when the purchases `masked` [B, M, L] are set aside."""
        cleaned = self.evidence.without(masked, self.links.float(), scorer.weights(self.purchases))
        return scorer.logits(cleaned) - scorer.logits(self.evidence)


class DenoisingWorld(World[Cleaning]):
    task = "basket"
    horizon = 1
    reward_scale = 0.05

    @torch.no_grad()
    def __init__(
        self,
        scorer: BasketScorer,
        log: Sequences,
        seen: Tensor,
        memory: int,
        inspected: int,
        generator: torch.Generator,
    ) -> None:
        """Episodes are drawn among the `seen` baskets [S], each under statistics that do not hold it."""
        super().__init__()
        self.scorer, self.slate_size = scorer, 2 * DRAWS * inspected
        self.register_buffer("item_features", scorer.item_vectors())
        pool, recalls = [], []
        for fold in folds(log, seen, BASKETS, generator):
            earlier = scorer.as_of(log, fold.known)
            for steps, purchases in histories(log, fold.targets, memory):
                shortlist = earlier.shortlist(purchases)
                shares = basket_shares(log, steps, shortlist.items)
                if (useful := shares.any(1)).any():
                    shortlist = shortlist[useful]
                    latest = purchases[useful].latest(inspected).padded(inspected)
                    kinds = shares[useful], earlier.shares(shortlist)
                    places = torch.cat(
                        [kind.multinomial(DRAWS, True, generator=generator) for kind in kinds], 1
                    )
                    pool.append(Cleaning.of(earlier, latest, shortlist, places))
                    pool[-1].links = pool[-1].links.half()
                    recalls.append(shares[useful].sum(1))
        if not pool:
            raise InputError(
                "too few users have a second basket for the agents to learn from. Use --algo r4ba."
            )
        self.pool = Cleaning.concatenate(pool)
        self.register_buffer("recalls", torch.cat(recalls))

    def start(self, users: int, generator: torch.Generator) -> Cleaning:
        return self.pool[self.get_buffer("recalls").multinomial(users, True, generator=generator)]

    def observe(self, state: Cleaning) -> Observation:
        """`candidate_groups` says how many baskets ago each purchase was."""
        purchases, targets = state.purchases, (0, 2 * DRAWS)
        return Observation(
            mask=pad(purchases.present, targets),
            context=purchases.sizes[:, :0],
            candidates=torch.cat([purchases.items, state.targets], 1),
            candidate_groups=pad(purchases.ages, targets),
        )

    @torch.no_grad()
    def step(self, state: Cleaning, choices: Tensor, generator: torch.Generator) -> tuple[Cleaning, Response]:
        """The response has a slot for each target, which is clicked if it was really bought."""
        shifts = state.shifts(self.scorer, choices.unflatten(1, (2 * DRAWS, -1)) != NO_ITEM)
        bought = (torch.arange(2 * DRAWS, device=self.device) < DRAWS).expand_as(shifts)
        gains = logsigmoid(shifts.where(bought, -shifts)) + math.log(2)
        return state, Response.observed(state.targets, bought, gains, left=bought.any(1))
