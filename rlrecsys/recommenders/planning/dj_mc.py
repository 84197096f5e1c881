"""DJ-MC: playlists planned by Monte Carlo search (Liebman, Saar-Tsechansky and Stone, AAMAS 2015).

Each of an item's F descriptors falls in one of 10 bins. A listener has a weight for each bin, and for
each move from one bin to another; both are learned from the history in the request. An item's reward is
the sum of its bins' weights, plus those of the moves to it from the item i plays back, times 1 / i².
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor
from torch.nn.functional import embedding_bag, normalize

from rlrecsys.agents.shipped import FittedPolicy, PolicySpec
from rlrecsys.core.observation import NO_ITEM, History, Observation, Slates
from rlrecsys.core.policy import top_slates
from rlrecsys.core.progress import Progress
from rlrecsys.core.seeding import derive_seed, generator_for
from rlrecsys.core.settings import Settings
from rlrecsys.data.splits import Part
from rlrecsys.recommenders.planning.histories import MEMORY, LoggedHistories, latest
from rlrecsys.recommenders.scores import best_slates, in_tiers, resized

if TYPE_CHECKING:
    from rlrecsys.data.dataset import Dataset

BINS = 10
CATALOGUE_DESCRIPTORS = 34
NEIGHBOURS = 10
"""Items consumed within this many clicks of each other are taken to be alike."""

USERS_AT_ONCE = 128


class DjConfig(Settings):
    length: int = Field(10, ge=1, le=20, description="of a planned playlist; 1 is greedy")
    pool: int = Field(30, ge=1, le=200, description="playlists are drawn from this many best items")
    rollouts: int = Field(16, ge=1, le=1000, description="playlists tried after each first item")
    gamma: float = Field(0.5, ge=0, le=1, description="the discount a play; the paper has none")
    factors: int = Field(16, ge=0, le=64, description="descriptors learned from what is consumed together")
    prior: PositiveFloat = Field(2, description="all users' tastes weigh as this many of one's own plays")
    transitions: NonNegativeFloat = Field(BINS, description="the weight of moves beside that of items")
    playlist: bool = Field(False, description="answer with the best playlist, not with the best first items")


@dataclass
class Tastes:
    """For each descriptor, the weights sum to 1."""

    songs: Tensor  # [B, F, BINS]
    moves: Tensor  # [B, F, BINS * BINS]


def playlist_rewards(alone: Tensor, carried: Tensor, moves: Tensor, playlists: Tensor) -> Tensor:
    """The reward [B, R, L] at each place of `playlists` [R, L], which name items of a pool of P.

    `alone` [B, P] is for the item, `carried` [B, L, P] for the moves to it from the history if it is
    played at that place, and `moves` [B, P, P] for the move from one item to another.
    """
    length = playlists.shape[1]
    rewards = (alone[:, None] + carried)[:, torch.arange(length), playlists]
    for back in range(1, length):
        rewards[..., back:] += moves[:, playlists[:, :-back], playlists[:, back:]] / back**2
    return rewards


def sampled_playlists(pool: int, length: int, rollouts: int, generator: torch.Generator) -> Tensor:
    """[pool, rollouts, length]. Every first item gets the same sequels, so luck does not rank them."""
    sequels = torch.rand((rollouts, pool), generator=generator).expand(pool, -1, -1)
    return (sequels - torch.eye(pool)[:, None]).argsort(2)[..., :length]


class DjMc(FittedPolicy[DjConfig]):
    name = "dj-mc"
    config_class = DjConfig
    memory = MEMORY
    bins: Tensor  # [N, F] long
    songs: Tensor  # [F, BINS]: the tastes of all users together
    moves: Tensor  # [F, BINS * BINS]
    usual_reward: Tensor  # [1]
    playlists: Tensor  # [P, R, L] long: drawn once, so that a history always gets the same answer

    def __init__(self, spec: PolicySpec) -> None:
        super().__init__(spec)
        for name in ("bins", "playlists"):
            self.register_buffer(name, torch.zeros(0, dtype=torch.long))
        for name in ("songs", "moves", "usual_reward"):
            self.register_buffer(name, torch.zeros(0))

    @classmethod
    def fit(cls, dataset: "Dataset", upto: Part, config: DjConfig, seed: int, progress: Progress) -> Self:
        items = len(dataset.item_features)
        policy, histories = cls.blank(items, config), LoggedHistories.of(dataset, upto, NEIGHBOURS)
        measured = _descriptors(histories, items, config.factors, seed)
        policy.bins = _binned(torch.cat([measured, dataset.item_features[:, :CATALOGUE_DESCRIPTORS]], 1))
        previous = histories.before(1)[:, 0]
        origins, targets = previous[previous != NO_ITEM], histories.items[previous != NO_ITEM]
        songs = [bins[histories.items].bincount(minlength=BINS) for bins in policy.bins.T]
        moves = [(BINS * bins[origins] + bins[targets]).bincount(minlength=BINS**2) for bins in policy.bins.T]
        policy.songs, policy.moves = (normalize(torch.stack(each) + 1.0, 1) for each in (songs, moves))
        policy.usual_reward = histories.rewards.abs().mean(0, keepdim=True).clamp(min=1e-9)
        pool = min(config.pool, items)
        policy.playlists = sampled_playlists(pool, config.length, config.rollouts, generator_for(seed, "dj"))
        progress(cls.name, 1, f"{policy.bins.shape[1]} descriptors")
        return policy

    def listen(self, history: History) -> tuple[Tastes, Tensor]:
        """The tastes that a history shows, and its plays [B, T]. An unclicked list is one skip."""
        skipped = ~history.clicks.any(2, keepdim=True) & (history.shown.cumsum(2) == 1) & history.shown
        played = (history.clicks | skipped) & (history.items < len(self.bins))
        plays = latest(history.items, played, MEMORY, NO_ITEM)
        heard, liked = plays != NO_ITEM, latest(history.clicks, played, MEMORY, False)
        # The update takes a logarithm, so a skip is worth 1 and a usual click 2.
        rewards = (1 + latest(history.rewards, played, MEMORY, 0) / self.usual_reward).clamp(min=0.5)
        surprises = (rewards * heard.cumsum(1) / (rewards * heard).cumsum(1)).log().where(heard, 0)
        songs = self.bins[plays].mT
        moves, moved = BINS * songs.roll(1, 2) + songs, heard & heard.roll(1, 1)
        moved[:, 0] = False
        tastes = Tastes(self._start(self.songs, songs, liked), self._start(self.moves, moves, liked & moved))
        rates = surprises / (heard.cumsum(1) + self.config.prior)
        for play in rates.any(0).nonzero()[:, 0].tolist():
            song, move = songs[..., play, None], moves[..., play, None]
            for_song = tastes.songs.gather(2, song).sum(1)
            for_move = self.config.transitions * tastes.moves.gather(2, move).sum(1) * moved[:, play, None]
            rate = rates[:, play, None] / (for_song + for_move).clamp(min=1e-9)
            tastes.songs = _nudged(tastes.songs, song, rate * for_song)
            tastes.moves = _nudged(tastes.moves, move, rate * for_move)
        return tastes, plays

    def _start(self, everyone: Tensor, bins: Tensor, liked: Tensor) -> Tensor:
        weights = (self.config.prior * everyone).expand(len(bins), -1, -1)
        return normalize(weights.scatter_add(2, bins, liked[:, None].expand_as(bins).float()), 1, 2)

    def _scores(self, history: History, mask: Tensor) -> Tensor:
        config, (size, _, length) = self.config, self.playlists.shape
        tastes, plays = self.listen(history)
        moves = config.transitions * tastes.moves
        # The weights [B, L, F, BINS] of the moves from the history to each place of a playlist.
        rows = self.bins[plays].mT[..., None].expand(-1, -1, -1, BINS)
        onward = moves.unflatten(2, (BINS, BINS)).gather(2, rows) * (plays != NO_ITEM)[:, None, :, None]
        distances = torch.arange(MEMORY, 0, -1) + torch.arange(length)[:, None]
        carried = torch.stack([(onward / back[:, None] ** 2).sum(2) for back in distances], 1)
        columns = self.bins + BINS * torch.arange(self.bins.shape[1])
        now = embedding_bag(columns, (tastes.songs + carried[:, 0]).flatten(1).T.contiguous(), mode="sum").T
        if length == 1:
            return now

        pool = top_slates(now, mask, size).choices
        bins, present = self.bins[pool].mT, pool != NO_ITEM
        between = moves.gather(2, (BINS * bins[..., None] + bins[..., None, :]).flatten(2)).sum(1)
        playlists = self.playlists.flatten(0, 1)
        rewards = playlist_rewards(
            tastes.songs.gather(2, bins).sum(1),
            carried.gather(3, bins[:, None].expand(-1, length, -1, -1)).sum(2),
            between.unflatten(1, (size, size)) * present[..., None],
            playlists,
        )
        returns = (rewards * present[:, playlists] * config.gamma ** torch.arange(length)).sum(2)
        returns = returns * present[:, playlists[:, 0]]
        values = returns.unflatten(1, (size, -1)).amax(2)
        if config.playlist:
            ahead = returns.amax(1, keepdim=True) + torch.arange(length, 0, -1)
            values = values.scatter(1, playlists[returns.argmax(1)], ahead)
        users, places = present.nonzero().T
        planned = torch.full_like(now, torch.nan)
        planned[users, pool[users, places]] = values[users, places]
        return in_tiers(planned, ~planned.isnan(), now)

    def act(self, observation: Observation, k: int, generator: torch.Generator | None = None) -> Slates:
        history, mask = observation.history, resized(observation.mask, len(self.bins))
        assert history is not None
        chunks = [slice(first, first + USERS_AT_ONCE) for first in range(0, len(mask), USERS_AT_ONCE)]
        scores = torch.cat([self._scores(history[rows], mask[rows]) for rows in chunks])
        return best_slates(scores, observation.mask, k)


def _nudged(weights: Tensor, bins: Tensor, rates: Tensor) -> Tensor:
    """Towards the `bins` [B, F, 1] that were heard, or away from them where `rates` [B, 1] are negative."""
    moved = weights.scatter_add(2, bins, rates[..., None].expand_as(bins))
    return normalize(moved.clamp(min=1e-9), 1, 2).where(rates[..., None] != 0, weights)


def _descriptors(histories: LoggedHistories, items: int, factors: int, seed: int) -> Tensor:
    """Popularity, and the main directions in which items differ by what is consumed near them."""
    from scipy.sparse import csr_array
    from sklearn.utils.extmath import randomized_svd

    clicks = histories.items.bincount(minlength=items).float()[:, None]
    if not factors:
        return clicks
    origins, later, weights = histories.ahead(NEIGHBOURS, 0.9)
    pairs = histories.items[origins].numpy(), histories.items[later].numpy()
    together = csr_array((weights.numpy(), pairs), (items, items))
    vectors, sizes, _ = randomized_svd(
        (together + together.T).sqrt(), min(factors, items), random_state=derive_seed(seed, "factors")
    )
    return torch.cat([clicks, normalize(torch.from_numpy(vectors * sizes**0.5).float() * (clicks > 0))], 1)


def _binned(descriptors: Tensor) -> Tensor:
    """The decile of each value within its column. Equal values share one."""
    columns = descriptors.T.contiguous()
    ordered = columns.sort(1).values
    ranks = torch.searchsorted(ordered, columns) + torch.searchsorted(ordered, columns, right=True)
    return (BINS * ranks // (2 * len(descriptors))).T.contiguous()
