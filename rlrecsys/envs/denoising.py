"""The world of HRL4Ba's agents: a recommender, one user's purchases, and one candidate to clean them for.

The agents' "candidates" are the user's latest purchases, and their "slate" is those that they mask. The
target comes last among the candidates, where the mask forbids it. A whole episode is one step.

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
from rlrecsys.core.observation import Observation
from rlrecsys.core.policy import without
from rlrecsys.core.sequences import Sequences
from rlrecsys.envs.world import Response, World
from rlrecsys.models.baskets.folds import folds
from rlrecsys.models.baskets.purchases import Purchases, basket_shares, histories
from rlrecsys.models.baskets.scorer import Evidence, Scorer, Shortlist

BASKETS, DRAWS = 24_000, 4
"""Past baskets that the world holds at most, and the targets of each kind that are drawn for each."""


@dataclass
class Cleaning(Batch):
    """Each user's latest purchases, with all that is needed to score M targets under any masks."""

    purchases: Purchases
    targets: Tensor  # [B, M] long
    links: Tensor  # [B, M, J, L]
    evidence: Evidence

    @classmethod
    def of(cls, scorer: Scorer, latest: Purchases, shortlist: Shortlist, places: Tensor) -> Self:
        """For the candidates at `places` [B, M] of the short list."""
        picked = torch.arange(len(places))[:, None], places
        targets = shortlist.items[picked].clamp(min=0)
        return cls(latest, targets, scorer.links(latest, targets), shortlist.evidence[picked])

    def shifts(self, scorer: Scorer, masked: Tensor) -> Tensor:
        """How far each target's logit moves [B, M] when the purchases `masked` [B, M, L] are set aside."""
        cleaned = self.evidence.without(masked, self.links.float(), scorer.weights(self.purchases))
        return scorer.logits(cleaned) - scorer.logits(self.evidence)


@dataclass
class Episode(Batch):
    cleaning: Cleaning  # with one target
    bought: Tensor  # [B] bool


class DenoisingWorld(World[Episode]):
    task = "basket"
    horizon = 1
    reward_scale = 0.05

    @torch.no_grad()
    def __init__(
        self,
        scorer: Scorer,
        log: Sequences,
        seen: Tensor,
        memory: int,
        inspected: int,
        generator: torch.Generator,
    ) -> None:
        """Episodes are drawn among the `seen` baskets [S], each under statistics that do not hold it."""
        super().__init__()
        self.scorer, self.slate_size = scorer, inspected
        self.register_buffer("item_features", scorer.item_vectors())
        pool, recalls = [], []
        for fold in folds(log, seen, BASKETS, generator):
            earlier = scorer.as_of(log, fold.known)
            for steps, purchases in histories(log, fold.targets, memory):
                shortlist = earlier.shortlist(purchases)
                shares = basket_shares(log, steps, shortlist.items)
                if (useful := shares.any(1)).any():
                    shortlist, latest = (
                        shortlist[useful],
                        purchases[useful].latest(inspected).padded(inspected),
                    )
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

    def start(self, users: int, generator: torch.Generator) -> Episode:
        pool, rows = self.pool, self.get_buffer("recalls").multinomial(users, True, generator=generator)
        draws = torch.randint(2 * DRAWS, (users, 1), generator=generator, device=self.device)
        one = rows[:, None], draws
        cleaning = Cleaning(pool.purchases[rows], pool.targets[one], pool.links[one], pool.evidence[one])
        return Episode(cleaning, draws[:, 0] < DRAWS)

    def observe(self, state: Episode) -> Observation:
        """`candidate_groups` says how many baskets ago each purchase was."""
        purchases = state.cleaning.purchases
        return Observation(
            mask=pad(purchases.present, (0, 1)),
            context=purchases.sizes[:, :0],
            candidates=torch.cat([purchases.items, state.cleaning.targets], 1),
            candidate_groups=pad(purchases.ages, (0, 1)),
        )

    @torch.no_grad()
    def step(self, state: Episode, choices: Tensor, generator: torch.Generator) -> tuple[Episode, Response]:
        masked = ~without(torch.ones_like(state.cleaning.purchases.present), choices)
        shifts, bought = state.cleaning.shifts(self.scorer, masked[:, None]), state.bought[:, None]
        gains = logsigmoid(shifts.where(bought, -shifts)) + math.log(2)
        return state, Response.observed(state.cleaning.targets, bought, gains, torch.ones_like(state.bought))
