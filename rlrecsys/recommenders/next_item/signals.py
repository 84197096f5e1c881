"""The first stage: what counts and the sequence model say of each item, and the features of a short list."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, pad

from rlrecsys.core.observation import NO_ITEM
from rlrecsys.core.policy import top_slates
from rlrecsys.recommenders.next_item.attention import SelfAttention
from rlrecsys.recommenders.next_item.clicks import ClickStream, RecentClicks
from rlrecsys.recommenders.next_item.content import ContentRegression
from rlrecsys.recommenders.next_item.covisitation import KINDS, Covisitation, Pairs
from rlrecsys.recommenders.next_item.popularity import SPANS, Popularity
from rlrecsys.recommenders.next_item.shared_users import SharedUsers

LINKED, WALKED = 20, 12
"""Neighbours are looked up for so many of the last clicks, and then for so many of the strongest of those."""
DECAYS = (0.0, 0.6, 0.9, 1.0)
"""By which a click's weight falls with each later one."""
SHORT, LONG, WEIGHTINGS = 1, 2, len(DECAYS) + 2
SEQUENCE, NEIGHBOURS, SECOND_NEIGHBOURS, REPEATS, POPULAR = 0.52, 0.25, 0.1, 0.1, 0.03
"""The shares of the first stage's mixture."""
IMPOSSIBLE = -30.0
FEATURES = 5 + (len(KINDS) + 5) * WEIGHTINGS + 3 + 2 * len(SPANS) + 11


@dataclass(frozen=True)
class Retrieved:
    chances: Tensor  # [B, N]: of being the next click, by the first stage
    items: Tensor  # [B, M] long, or NO_ITEM
    features: Tensor  # [B, M, FEATURES]. None of them depends on which other items are listed.
    tastes: Tensor  # [B, F]: for the items' content


class Signals(nn.Module):
    def __init__(self, sequence: SelfAttention, items: int, repeats: bool) -> None:
        super().__init__()
        self.sequence, self.repeats = sequence, repeats
        self.covisitation, self.popularity = Covisitation(), Popularity(items)
        self.content = ContentRegression(sequence.placed_vectors.shape[1])
        self.shared_users = SharedUsers()

    def count(self, clicks: ClickStream, stored: Callable[[], Iterable[ClickStream]] = tuple) -> None:
        """`stored` gives the clicks of a long log's shards. Shared users need only a sample."""
        items = len(self.popularity.totals)
        self.popularity = Popularity.of(clicks, items, stored())
        self.covisitation = Covisitation.of(clicks, items, stored(), self.popularity.totals)
        self.sequence.count(self.popularity.totals)
        self.content.count(self.sequence.placed_vectors, self.popularity.totals)
        self.shared_users.count(clicks, self.sequence.embedded)

    def retrieve(
        self, recent: RecentClicks, taken: Tensor, context: Tensor, mask: Tensor, size: int
    ) -> Retrieved:
        """The `size` likeliest items that `mask` allows. `taken` [B, T] are a longer past, or NO_ITEM."""
        weights, pairs = _weights(recent), self.covisitation.pairs(recent.items[:, :LINKED])
        queries, past = self.sequence.queries(recent, context), recent.items.clamp(min=0)
        predicted = self._predicted(queries, recent)
        linked = self._linked(pairs, recent, (DECAYS[SHORT] ** torch.arange(LINKED)).expand(len(past), -1))
        strongest = linked.topk(min(WALKED, linked.shape[1]), sorted=False)
        walked = self._linked(
            self.covisitation.pairs(strongest.indices), recent, normalize(strongest.values, p=1)
        )
        popularity, evidence = self.popularity, linked.sum(1, keepdim=True)
        popular = normalize(popularity.totals + 4 * popularity.latest[:, -1] + 0.1, p=1, dim=0)
        chances = torch.add(POPULAR * popular, predicted, alpha=SEQUENCE)
        chances.addcmul_(linked, NEIGHBOURS / (evidence + 1e-6))
        chances.addcmul_(walked, SECOND_NEIGHBOURS / (walked.sum(1, keepdim=True) + 1e-6))
        if self.repeats:
            chances.scatter_add_(1, past, REPEATS / 2 * normalize(weights[..., LONG], p=1))
            chances.scatter_add_(
                1, taken.clamp(min=0), REPEATS / 2 * normalize(1.0 * (taken != NO_ITEM), p=1)
            )

        content = self.sequence.placed_vectors
        found = top_slates(chances[:, : mask.shape[1]], mask, min(size, mask.shape[1])).choices
        items, tastes, means = (
            found.clamp(min=0),
            self.content.tastes(content[past], recent.present),
            normalize(weights, p=1),
        )
        first = torch.stack([each.gather(1, items) for each in (chances, predicted, linked, walked)], 2)
        peaks = torch.cat([predicted.amax(1, keepdim=True), linked.amax(1, keepdim=True), evidence], 1)
        blocks = [
            (first + torch.tensor([0, 1e-7, 1e-3, 1e-3])).log(),
            (self.content.lifts(tastes, content[items]) + 1e-3).log()[..., None],
            *self._counted(pairs, past, found, weights),
            _habits(taken, items),
            *self._likeness(items, past, means),
            (self.shared_users.regressed(items, past) @ means).asinh(),
            popularity.totals[items, None].log1p(),
            popularity.latest[items].log1p(),
            popularity.until(self._last_times(recent), items).log1p(),
            torch.cat([(peaks + 1e-3).log(), self._user(recent, means)], 1)[:, None],
        ]
        features = torch.cat([block.expand(*items.shape, -1) for block in blocks], 2)
        return Retrieved(chances, found, features, tastes)

    def _predicted(self, queries: Tensor, recent: RecentClicks) -> Tensor:
        logits = self.sequence.logits(queries)
        if unembedded := len(self.popularity.totals) - logits.shape[1]:
            logits = pad(logits, (0, unembedded), value=IMPOSSIBLE)
        if not self.repeats:  # so that the chances are shared among the items that can come
            logits.scatter_add_(1, recent.items.clamp(min=0), IMPOSSIBLE * recent.present)
        return logits.softmax(1)

    def _linked(self, pairs: Pairs, recent: RecentClicks, weights: Tensor) -> Tensor:
        """How strongly the items that `pairs` begin at, with their `weights`, lead to each item [B, N]."""
        linked = torch.zeros(len(recent), len(self.popularity.totals))
        strengths = self.covisitation.strengths[pairs.entries] * weights[pairs.users, pairs.ages]
        linked.view(-1).index_add_(0, pairs.users * linked.shape[1] + pairs.neighbours, strengths)
        if not self.repeats:
            linked.scatter_(1, recent.items.where(recent.present, recent.items[:, :1]).clamp(min=0), 0)
        return linked

    def _counted(self, pairs: Pairs, past: Tensor, found: Tensor, weights: Tensor) -> list[Tensor]:
        """Under each weighting of the past clicks: each kind of co-visitation, and being the same item."""
        (users, size), items = found.shape, len(self.popularity.totals)
        slots = torch.full((users, items + 1), size, dtype=torch.int)  # of each item in its user's list
        slots[torch.arange(users)[:, None], found] = torch.arange(size, dtype=torch.int)
        places = slots.view(-1)[pairs.users * (items + 1) + pairs.neighbours]
        listed = (places < size).nonzero()[:, 0]
        links = torch.zeros(users, min(LINKED, past.shape[1]), size, len(KINDS))
        cells = (pairs.users * links.shape[1] + pairs.ages)[listed] * size + places[listed]
        counts = self.covisitation.counts.index_select(0, pairs.entries[listed])
        links.view(-1, len(KINDS)).index_copy_(0, cells, counts.float())
        sums = (links.flatten(2).mT @ weights[:, :LINKED]).view(users, size, -1)
        same = slots.gather(1, past).long()[..., None].expand_as(weights)
        own = torch.zeros(users, size + 1, WEIGHTINGS).scatter_add_(1, same, weights)[:, :-1]
        return [sums.add_(0.02).log_(), own.log1p()]

    def _likeness(self, items: Tensor, past: Tensor, means: Tensor) -> list[Tensor]:
        """To the past clicks: by the sequence model's vectors, by content, and by having the same users."""
        distinct, numbers = torch.cat([items, past], 1).unique(return_inverse=True)
        vectors = normalize(self.sequence.vectors(distinct))
        content = normalize(self.sequence.placed_vectors[distinct])
        sides = [(vectors, vectors), (content, content), self.shared_users.factors(distinct)]
        listed, clicked = numbers.split([items.shape[1], past.shape[1]], 1)
        return [(_rows(left, listed) @ (_rows(right, clicked).mT @ means)).asinh() for left, right in sides]

    def _last_times(self, recent: RecentClicks) -> Tensor:
        """A history that was given without times is taken to end when the log did."""
        times, ends = recent.times[:, 0], self.popularity.period_ends
        return times.where(times > ends[0] / 2, ends[-1])  # row numbers are far below any date

    def _user(self, recent: RecentClicks, means: Tensor) -> Tensor:
        times, ordered, count = pad(recent.times, (0, 1)), recent.items.sort(1).values, recent.present.sum(1)
        amounts = [
            count,
            recent.in_visit.sum(1),
            ((ordered.diff() == 0) & (ordered[:, 1:] != NO_ITEM)).sum(1) / count.clamp(min=1),
            ((times[:, 0] - times[:, 1]) * (count > 1)).float().abs(),
            (self.popularity.period_ends[-1] - self._last_times(recent)).float().clamp(min=0),
        ]
        mainstream = self.popularity.totals[recent.items].log1p()[:, None] @ means[..., : LONG + 1]
        return torch.cat([torch.stack(amounts, 1).log1p(), mainstream[:, 0]], 1)


def _weights(recent: RecentClicks) -> Tensor:
    """Of each past click [B, L, WEIGHTINGS]: by each decay, the one before last, and within the visit."""
    ages = torch.arange(recent.items.shape[1])[:, None]
    fixed = torch.cat([(torch.tensor(DECAYS) ** ages).hardshrink(1e-6), ages == 1], 1)
    return torch.cat([fixed * recent.present[..., None], (recent.in_visit * fixed[:, LONG])[..., None]], 2)


def _habits(taken: Tensor, items: Tensor) -> Tensor:
    """How often each of `items` [B, M] is among `taken` [B, T], and how many those are [B, M, 2]."""
    ordered = taken.sort(1).values
    counts = torch.searchsorted(ordered, items, right=True) - torch.searchsorted(ordered, items)
    return torch.stack([counts, (taken != NO_ITEM).sum(1, keepdim=True).expand_as(counts)], 2).log1p()


def _rows(table: Tensor, numbers: Tensor) -> Tensor:
    """`table[numbers]`, several times faster."""
    return table.index_select(0, numbers.flatten()).unflatten(0, numbers.shape)
