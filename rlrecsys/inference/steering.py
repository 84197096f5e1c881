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
from rlrecsys.core.errors import InputError
from rlrecsys.core.observation import NO_ITEM, Slates
from rlrecsys.core.policy import HistoryPolicy
from rlrecsys.data.decision_points import DecisionPoints
from rlrecsys.data.filters import OwnLists, SharedMasks
from rlrecsys.inference.caps import Caps
from rlrecsys.inference.catalogue import NO_RULES, ItemRules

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
        raise InputError("the random baseline has no ranking to boost.")


@dataclass
class Ranking:
    """All fields but the last two are [B, D], best first."""

    items: np.ndarray
    scores: np.ndarray
    chances: np.ndarray
    left: np.ndarray  # may still be taken
    explorable: np.ndarray
    sampled: np.ndarray  # [B]: the policy drew it at random
    goes_on: np.ndarray  # [B]: the policy may have more

    def renew(self, rows: np.ndarray, other: Self) -> None:
        for name, values in vars(other).items():
            getattr(self, name)[rows] = values

    def draw(self, rate: np.ndarray, luck: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A place in each row and its chance. A policy that samples explores already."""
        rate, choices = rate * ~self.sampled, (self.left & self.explorable).sum(1).clip(min=1)
        skipped = (luck[0] * choices).astype(int) * (luck[1] < rate)
        places = (self.left.cumsum(1) > skipped[:, None]).argmax(1)
        return places, rate / choices + (1 - rate) * (skipped == 0)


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
        return bool(self.exploration.rate or self._passed_counts.any()) or any(r.reorder for r in self.rules)

    def slates(self, policy: HistoryPolicy, k: int, generator: torch.Generator) -> Slates:
        if not self.reorders or not len(self.which):
            return self.points.recommend(policy, k, generator)
        depths, size = self._depths(k), k + max(rules.offset for rules in self.rules)
        blocks = torch.arange(len(depths)).split(max(1, CELLS // int(depths.max())))
        return Slates.concatenate(
            [
                self._filled(policy, places.numpy(), depths[places.numpy()], k, size, generator)
                for places in blocks
            ]
        )

    def _filled(
        self, policy: HistoryPolicy, places: np.ndarray, depths: np.ndarray, k: int, size: int,
        generator: torch.Generator,
    ) -> Slates:  # fmt: skip
        """The last `k` of `size` slots."""
        rows, which, rate = np.arange(len(places)), self.which[places], self.exploration.rate
        caps, offsets = Caps(self.rules, which), np.array([rules.offset for rules in self.rules])[which]
        items = self._pins(places, k, size, caps)
        pinned = items != NO_ITEM
        scores, chances = np.zeros(items.shape, np.float32), pinned.astype(np.float32)
        luck = torch.rand((size, 2, len(rows)), generator=generator).numpy() if rate else None

        def ranked(rows: np.ndarray) -> Ranking:
            points = self._beside(places[rows], items[rows], caps, rows)
            slates = points.recommend(policy, int(depths.max()), generator, torch.from_numpy(places[rows]))
            return self._reordered(policy, slates, places[rows], depths[rows], k)

        ranking, keys = ranked(rows), None
        for slot, free in enumerate(~pinned.T):
            if (dry := free & ranking.goes_on & ~ranking.left.any(1)).any():
                ranking.renew(rows[dry], ranked(rows[dry]))
                keys = None
            if caps and keys is None:
                keys = caps.keys(ranking.items)
                room = caps.room(rows, keys, items)
            at, chance = ranking.left.argmax(1), 1.0
            if luck is not None:
                at, chance = ranking.draw(rate * (slot >= offsets), luck[slot])  # type: ignore[assignment]
            takes = free & ranking.left[rows, at]
            taken = rows[takes], at[takes]
            items[takes, slot], scores[takes, slot] = ranking.items[taken], ranking.scores[taken]
            chances[takes, slot] = (chance * ranking.chances[rows, at])[takes]
            ranking.left[taken] = False
            if keys is not None:
                room -= caps.shared(keys, keys[rows, at] * takes[:, None])
                # A draw's chance holds only among the items that it was drawn from, so it is made anew.
                ranking.left &= (room > 0).all(2) & ~(ranking.sampled & takes)[:, None]
                ranking.goes_on |= ranking.sampled & takes
        # Where the items ran out, later pins move up.
        order = (items == NO_ITEM).argsort(1, kind="stable")[rows[:, None], offsets[:, None] + np.arange(k)]
        return Slates(*(torch.from_numpy(each[rows[:, None], order]) for each in (items, scores, chances)))

    def _pins(self, places: np.ndarray, k: int, size: int, caps: Caps) -> np.ndarray:
        """[B, size], less those that may not be shown, and those that earlier pins leave no room for."""
        table = np.full((len(self.rules), size), NO_ITEM)
        for row, rules in zip(table, self.rules, strict=True):
            for slot, item in rules.pins:
                row[slot : min(slot + 1, k + rules.offset)] = item
        items, slots = table[self.which[places]], np.flatnonzero((table != NO_ITEM).any(0))
        if len(slots):
            pins = torch.from_numpy(items[:, slots])
            items[:, slots] = pins.where(
                self.points.mask(torch.from_numpy(places), candidates=pins), NO_ITEM
            ).numpy()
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

    def _reordered(
        self, policy: HistoryPolicy, slates: Slates, places: np.ndarray, depths: np.ndarray, k: int
    ) -> Ranking:
        """By weight ÷ rank, since policies' scores share no scale."""
        items, scores, chances = (each.numpy() for each in vars(slates).values())
        rows, ranks = np.arange(len(items))[:, None], np.arange(items.shape[1])
        left = (items != NO_ITEM) & (ranks < depths[:, None])  # so that no list depends on its batch
        sampled, goes_on = (left & (chances < 1)).any(1), left.sum(1) == depths
        if (weights := self._weights(items, places)) is not None:
            weights[sampled] = 1
            order = np.argsort(-weights / (1 + ranks) * left, 1, kind="stable")
            items, scores, chances, left = (each[rows, order] for each in (items, scores, chances, left))
        explorable = np.tile(ranks < max(k, self.exploration.among), (len(items), 1))
        if self.exploration.rate and (at_home := getattr(policy, "at_home", None)):
            explorable &= at_home(
                self.points.context[torch.from_numpy(places)], torch.from_numpy(items)
            ).numpy()
        return Ranking(items, scores, chances, left, explorable, sampled, goes_on)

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
        sizes = np.array([(k + r.offset) * (SPARE_FOR_CAPS if r.caps else 1) for r in self.rules])
        spans = np.array([min(rules.span, DEEPEST) for rules in self.rules])
        sizes = sizes.clip(min=self.exploration.among if self.exploration.rate else 1)[self.which]
        deep = np.ceil((sizes + self._passed_counts) * spans[self.which]).clip(max=sizes.clip(min=DEEPEST))
        return deep.clip(max=len(self.points.encoder.items)).astype(int)

    @cached_property
    def _passed_counts(self) -> np.ndarray:
        passed = self.unfiltered.passed
        return np.zeros(1, int) if passed is None else (passed.numpy() != NO_ITEM).sum(1)
