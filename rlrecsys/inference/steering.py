"""From any policy's ranking to the list that is shown: boosts, pins, caps and exploration.

Slots are filled in order, each from what the earlier ones leave, so each slot's propensity is exact.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch

from rlrecsys.agents.shipped import ShippedPolicy
from rlrecsys.core.observation import NO_ITEM, Slates
from rlrecsys.core.policy import HistoryPolicy
from rlrecsys.data.decision_points import DecisionPoints
from rlrecsys.data.filters import OwnLists, SharedMasks
from rlrecsys.inference.caps import Caps
from rlrecsys.inference.catalogue import NO_RULES, ItemRules, RuleError

PASSED_OVER = 0.4
"""The weight of an item for each time that it was passed over, where the policy cannot read skips."""
SPARE_FOR_CAPS, DEEPEST = 4, 10_000
"""How far down a ranking is read: so many times the list's size under caps, and at most."""
CELLS = 2**21


@dataclass(frozen=True)
class Exploration:
    """Each slot takes the best item left, or with chance `rate` any of those left among the best `among`."""

    rate: float = 0
    among: int = 0


NO_EXPLORATION = Exploration()


def check_boosts(policy: ShippedPolicy, rules: ItemRules) -> None:
    if rules.boosts and type(policy) is ShippedPolicy:
        raise RuleError("boost", "the random baseline has no ranking to boost.")


@dataclass
class Ranking:
    """All fields but the last two are [B, D], best first."""

    items: np.ndarray
    scores: np.ndarray
    chances: np.ndarray
    left: np.ndarray  # may still be taken
    sampled: np.ndarray  # [B]: the policy drew it at random
    goes_on: np.ndarray  # [B]: the policy may have more

    def explored(
        self, explorable: np.ndarray, rates: np.ndarray, luck: np.ndarray, keys: np.ndarray, room: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """A place for each of `rates` [B, S], and its chance, which is 0 where none is left."""
        rows, left = np.arange(len(rates)), self.left & (room > 0).all(2)
        places, chances = np.zeros(rates.shape, int), np.zeros(rates.shape)
        for turn, rate in enumerate(rates.T):
            choices = np.maximum((left & explorable).sum(1), 1)
            skipped = (luck[:, turn, 0] * choices).astype(int) * (luck[:, turn, 1] < rate)
            places[:, turn] = at = (left.cumsum(1) > skipped[:, None]).argmax(1)
            chances[:, turn] = (rate / choices + (1 - rate) * (skipped == 0)) * left[rows, at]
            left[rows, at] = False
            if keys.size:
                room = room - Caps.shared(keys, keys[rows, at])
                left &= (room > 0).all(2)
        return places, chances


@dataclass(frozen=True)
class Steering:
    """Point b is under `rules[which[b]]`."""

    unfiltered: DecisionPoints
    rules: Sequence[ItemRules]
    which: np.ndarray
    exploration: Exploration = NO_EXPLORATION

    @classmethod
    def of(cls, points: DecisionPoints, rules: ItemRules = NO_RULES) -> Self:
        """With the same rules for everyone."""
        return cls(points, [rules], np.zeros(len(points.users), int))

    @cached_property
    def points(self) -> DecisionPoints:
        """Within the filters."""
        if all(rules.allowed is None for rules in self.rules):
            return self.unfiltered
        return self.unfiltered.within(SharedMasks(self.which, lambda number: self.rules[number].allowed))

    @property
    def reorders(self) -> bool:
        passed = self.unfiltered.passed is not None and np.any(self._passed_counts)
        return bool(self.exploration.rate or passed) or any(rules.reorder for rules in self.rules)

    def slates(self, policy: HistoryPolicy, k: int, generator: torch.Generator) -> Slates:
        if not self.reorders or not len(self.which):
            return self.points.recommend(policy, k, generator)
        depths, size = self._depths(k), k + max(rules.offset for rules in self.rules)
        everyone, step = np.arange(len(depths)), max(1, CELLS // int(depths.max()))
        blocks = [
            self._filled(
                policy, everyone[first : first + step], depths[first : first + step], k, size, generator
            )
            for first in range(0, len(depths), step)
        ]
        return blocks[0] if len(blocks) == 1 else Slates.concatenate(blocks)

    def _filled(
        self, policy: HistoryPolicy, places: np.ndarray, depths: np.ndarray, k: int, size: int,
        generator: torch.Generator,
    ) -> Slates:  # fmt: skip
        """The last `k` of `size` slots. A list that uses up its ranking gets another, of what is left."""
        which, rate = self.which[places], self.exploration.rate
        caps, offsets = Caps(self.rules, which), np.array([rules.offset for rules in self.rules])[which]
        items, depth = self._pins(places, k, size, caps), int(depths.max())
        scores, chances = np.zeros(items.shape, np.float32), (items != NO_ITEM).astype(np.float32)
        rows = np.arange(len(places))
        while len(rows):
            taken, own = items[rows], places[rows]
            points = self._beside(own, taken, caps, rows)
            slates = points.recommend(policy, depth, generator, torch.from_numpy(own))
            ranking, free = self._reordered(slates, own, depths[rows]), taken == NO_ITEM
            slots = (~free).argsort(1, kind="stable")[:, :depth]
            keys = caps.keys(ranking.items)
            room = caps.room(rows, keys, taken)
            if rate:  # a policy that samples explores already
                rates = rate * (slots >= offsets[rows, None]) * ~ranking.sampled[:, None]
                luck = torch.rand((*slots.shape, 2), generator=generator).numpy()
                at, odds = ranking.explored(
                    self._explorable(policy, ranking, own, k), rates, luck, keys, room
                )
            else:
                fits = caps.admitted(keys, room, ranking.left, size) if caps else ranking.left
                at = (~fits).argsort(1, kind="stable")[:, :size]
                odds = fits[np.arange(len(rows))[:, None], at]
            wanted = free.sum(1)
            counts = np.minimum(wanted, (odds > 0).sum(1))
            if caps and (redrawn := ranking.sampled & (counts > 0)).any():
                # A draw's chance holds only among the items that it was drawn from, so it is made anew.
                counts[redrawn], ranking.goes_on[redrawn] = 1, True
            lists, turns = (np.arange(at.shape[1]) < counts[:, None]).nonzero()
            filled, chosen = (rows[lists], slots[lists, turns]), (lists, at[lists, turns])
            items[filled], scores[filled] = ranking.items[chosen], ranking.scores[chosen]
            chances[filled] = odds[lists, turns] * ranking.chances[chosen]
            rows = rows[ranking.goes_on & (counts < wanted) & (counts > 0)]
        if size > k or NO_ITEM in items:  # where the items ran out, later pins move up
            rows = np.arange(len(places))[:, None]
            order = (items == NO_ITEM).argsort(1, kind="stable")[rows, offsets[:, None] + np.arange(k)]
            items, scores, chances = (each[rows, order] for each in (items, scores, chances))
        return Slates(*map(torch.from_numpy, (items, scores, chances)))

    def _pins(self, places: np.ndarray, k: int, size: int, caps: Caps) -> np.ndarray:
        """[B, size], less those that may not be shown, and those that earlier pins leave no room for."""
        table = np.full((len(self.rules), size), NO_ITEM)
        for row, rules in zip(table, self.rules, strict=True):
            for slot, item in rules.pins:
                row[slot : min(slot + 1, k + rules.offset)] = item
        items, slots = table[self.which[places]], np.flatnonzero((table != NO_ITEM).any(0))
        if len(slots):
            pins = items[:, slots]
            allowed = self.points.mask(torch.from_numpy(places), candidates=torch.from_numpy(pins))
            items[:, slots] = np.where(allowed.numpy(), pins, NO_ITEM)
        for slot in slots[1:] if caps else ():
            room = caps.room(np.arange(len(items)), caps.keys(items[:, slot, None]), items[:, :slot])
            items[(room <= 0).any((1, 2)), slot] = NO_ITEM
        return items

    def _beside(self, places: np.ndarray, taken: np.ndarray, caps: Caps, rows: np.ndarray) -> DecisionPoints:
        """The points, with only what can join the items `taken` [B, K] at `places`."""
        owners, slots = (taken != NO_ITEM).nonzero()
        if not len(owners):
            return self.points
        points = self.points.within(OwnLists(places[owners], taken[owners, slots], allows=False))
        if not caps or not (full := caps.full_keys(rows, taken)).any():
            return points
        which = np.zeros_like(self.which)
        full, which[places] = np.unique(full, axis=0, return_inverse=True)
        return points.within(SharedMasks(which, lambda number: caps.without(full[number])))

    def _reordered(self, slates: Slates, places: np.ndarray, depths: np.ndarray) -> Ranking:
        """By weight ÷ rank, since policies' scores share no scale."""
        items, scores, chances = (each.numpy() for each in vars(slates).values())
        rows, ranks = np.arange(len(items))[:, None], np.arange(items.shape[1])
        left = (items != NO_ITEM) & (ranks < depths[:, None])  # so that no list depends on its batch
        sampled, goes_on = (left & (chances < 1)).any(1), left.sum(1) == depths
        if (weights := self._weights(items, places)) is not None:
            weights[sampled] = 1
            order = np.argsort(-weights / (1 + ranks) * left, 1, kind="stable")
            items, scores, chances, left = (each[rows, order] for each in (items, scores, chances, left))
        return Ranking(items, scores, chances, left, sampled, goes_on)

    def _explorable(self, policy: HistoryPolicy, ranking: Ranking, places: np.ndarray, k: int) -> np.ndarray:
        among = np.arange(ranking.items.shape[1]) < max(k, self.exploration.among)
        if at_home := getattr(policy, "at_home", None):
            context = self.points.context[torch.from_numpy(places)]
            return among & at_home(context, torch.from_numpy(ranking.items)).numpy()
        return among

    def _weights(self, items: np.ndarray, places: np.ndarray) -> np.ndarray | None:
        weights, passed = np.ones(items.shape), self.unfiltered.passed
        for number, rules in enumerate(self.rules):
            for matching, weight in rules.boosts:
                weights[matching[items] & (self.which[places] == number)[:, None]] *= weight
        if passed is not None:
            weights *= PASSED_OVER ** (items[..., None] == passed.numpy()[places, None]).sum(2)
        return weights if (weights != 1).any() else None

    def _depths(self, k: int) -> np.ndarray:
        """How far down each ranking an item can lie and still reach the list [B]."""
        least = self.exploration.among if self.exploration.rate else 1
        sizes = [max(least, (k + r.offset) * (SPARE_FOR_CAPS if r.caps else 1)) for r in self.rules]
        table = [
            (size, min(r.span, DEEPEST), max(size, DEEPEST))
            for size, r in zip(sizes, self.rules, strict=True)
        ]
        size, span, most = np.array(table)[self.which].T
        deep = np.minimum(np.ceil((size + self._passed_counts) * span), most)
        return np.minimum(deep, len(self.points.encoder.items)).astype(int)

    @cached_property
    def _passed_counts(self) -> np.ndarray | int:
        passed = self.unfiltered.passed
        return 0 if passed is None else (passed.numpy() != NO_ITEM).sum(1)
