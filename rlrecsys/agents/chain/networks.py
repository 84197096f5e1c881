"""DeepChain's three networks: the behaviour model, the critic and an actor."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, elu, embedding, one_hot, pad

from rlrecsys.agents.agent import Layout, Transitions
from rlrecsys.agents.nn.layers import ObservationEncoder, at, zeroed
from rlrecsys.core.batch import Batch
from rlrecsys.core.observation import NO_ITEM, Observation

MEMORY = 12
"""How many of the last steps' clicks are attended to."""
VALUE_SCALE = 5.0


def page_sizes(layout: Layout) -> tuple[int, ...]:
    """A world without pages is a chain of one."""
    return layout.page_sizes or (layout.slate_size,)


def pages_of(observation: Observation) -> Tensor:
    if observation.pages is None:
        return observation.mask.new_zeros(len(observation), dtype=torch.long)
    return observation.pages


class PageEncoder(nn.Module):
    """Encodes the user and the candidates. It pools the shared memory by attention, with a head a page."""

    def __init__(self, layout: Layout, width: int, heads: int) -> None:
        super().__init__()
        self.pages, features = len(page_sizes(layout)), layout.item_feature_size
        self.attention = nn.Parameter(torch.zeros(heads, features + MEMORY))  # to what, and to how long ago
        inputs = layout.context_size + self.pages + features
        self.encoder = ObservationEncoder(layout.model_copy(update={"context_size": inputs}), width)

    def forward(self, observation: Observation, item_features: Tensor) -> tuple[Tensor, Tensor]:
        """The user [B, H] and the candidates [B, C, D]."""
        pages = pages_of(observation)
        recent = pages[:, None][:, :0] if observation.recent is None else observation.recent[:, -MEMORY:]
        recent = pad(recent, (MEMORY - recent.shape[1], 0), value=NO_ITEM)
        memory = embedding(recent.clamp(min=0), item_features) * (recent != NO_ITEM)[..., None]
        query, by_age = embedding(pages % len(self.attention), self.attention).split(
            [memory.shape[2], MEMORY], 1
        )
        weights = ((memory * query[:, None]).sum(2) + by_age + 3 * (recent != NO_ITEM)).softmax(1)
        context = [observation.context, one_hot(pages, self.pages), (weights[..., None] * memory).sum(1)]
        user, candidates = self.encoder(replace(observation, context=torch.cat(context, 1)), item_features)
        return elu(user), candidates.vectors


class Heads(nn.Module):
    """Several numbers for each candidate [B, C, n], each a product with a vector that the user gives."""

    def __init__(self, layout: Layout, width: int, heads: int, per_candidate: int, per_user: int = 0) -> None:
        super().__init__()
        self.reader = PageEncoder(layout, width, heads)
        encoder = self.reader.encoder
        self.sizes = [per_candidate * encoder.candidate_size, per_candidate, per_user]
        self.output = zeroed(nn.Linear(encoder.user_size, sum(self.sizes)))

    def forward(self, observation: Observation, item_features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The products [B, C, n], an offset for each [B, 1, n], and the user's own numbers [B, 1, m]."""
        user, candidates = self.reader(observation, item_features)
        keys, offsets, own = self.output(user)[:, None].split(self.sizes, 2)
        return candidates @ keys.reshape(len(user), candidates.shape[2], -1) / 4, offsets, own


@dataclass
class Dynamics(Batch):
    """What the behaviour model expects of each candidate."""

    odds: Tensor  # [B, C] of a click, against none
    rewards: Tensor  # [B, C] of that click, purchases included
    moves: Tensor  # [B, 1 + C, P + 1] logits, as in `Observation`
    exit_hazards: Tensor  # [B, C]

    def move_chances(self, choices: Tensor) -> Tensor:
        """After a skip or a click on each candidate [B, 1 + C, P + 1], beside the slate `choices`."""
        exit_hazard = (at(self.exit_hazards, choices) * (choices != NO_ITEM)).sum(1)
        return (self.moves + pad(exit_hazard[:, None, None], (self.moves.shape[2] - 1, 0))).softmax(2)


class Behaviour(nn.Module):
    """Skip, click, reward, next page and leaving. What the observation does not foretell, this learns."""

    def __init__(self, layout: Layout, width: int) -> None:
        super().__init__()
        pages = len(page_sizes(layout))
        self.heads = Heads(layout, width, pages, per_candidate=pages + 4, per_user=pages + 1)
        self.slots = nn.Parameter(torch.zeros(pages, layout.slate_size))
        self.rivalry = nn.Parameter(torch.zeros(()))

    def forward(self, observation: Observation, item_features: Tensor) -> Dynamics:
        chances, rewards = observation.click_chances, observation.click_values
        if observation.moves is not None:
            assert chances is not None
            assert rewards is not None
            assert observation.exit_hazards is not None
            return Dynamics(chances.logit(1e-6).exp(), rewards, observation.moves, observation.exit_hazards)
        products, offsets, skip = self.heads(observation, item_features)
        outputs = 3 * (products + offsets)
        appeal = outputs[..., 0] + (-1.5 if chances is None else chances.logit(1e-6))
        rewards = outputs[..., 1] + (0 if rewards is None else rewards)
        moves = torch.cat([3 * skip, outputs[..., 3:]], 1)
        return Dynamics(appeal.clamp(-15, 8).exp(), rewards, moves, products[..., 2])

    def weights(self, dynamics: Dynamics, pages: Tensor, choices: Tensor) -> Tensor:
        """The odds of each slot [B, K]."""
        return at(dynamics.odds, choices) * embedding(pages, 4 * self.slots).exp() * (choices != NO_ITEM)

    @property
    def exclusion(self) -> Tensor:
        """1 where a click rules out all others, and 0 where each slot is taken on its own."""
        return (2 + 20 * self.rivalry).sigmoid()

    def click_chances(self, odds: Tensor, total: Tensor) -> Tensor:
        """Of items with these `odds`, in a slate whose odds add up to `total`."""
        return odds / (1 + torch.lerp(odds, total, self.exclusion))

    def loss(self, dynamics: Dynamics, batch: Transitions, choices: Tensor, moved: Tensor) -> Tensor:
        """The log-loss of the clicks and of the move [n], and the squared error of the rewards."""
        clicks = batch.response.clicks
        weights = self.weights(dynamics, pages_of(batch.observation), choices)
        chances = self.click_chances(weights, weights.sum(1, keepdim=True))
        clicking = -(chances.where(clicks, 1 - chances) + 1e-6).log().sum(1)
        if batch.observation.moves is not None:
            return clicking
        paying = ((at(dynamics.rewards, choices) - batch.response.rewards).square() * clicks).sum(1)
        moves = (taken(clicks)[..., None] * after(dynamics.move_chances(choices), choices)).sum(1)
        return clicking + paying / 8 + cross_entropy((moves + 1e-9).log(), moved, reduction="none")


class Critic(nn.Module):
    """W [B, 1 + C, P]: what is left of the visit after a skip or a click, from each next page on."""

    def __init__(self, layout: Layout, width: int, heads: int) -> None:
        super().__init__()
        pages = len(page_sizes(layout))
        # What a click does to the user is mostly the same wherever it leads, so that has a number of its own.
        self.heads = Heads(layout, width, heads, per_candidate=pages + 1, per_user=pages + 1)

    def forward(self, observation: Observation, item_features: Tensor) -> Tensor:
        products, offsets, own = self.heads(observation, item_features)
        values = VALUE_SCALE * own + pad(2 * (products + offsets), (0, 0, 1, 0))
        return values[..., 1:] + values[..., :1]


class Actor(nn.Module):
    """Scores a candidate by its odds × what a click on it gains, less the price of its exit hazard."""

    def __init__(self, layout: Layout, width: int) -> None:
        super().__init__()
        self.heads = Heads(layout, width, 1, per_candidate=1, per_user=len(page_sizes(layout)) + 3)

    def forward(self, observation: Observation, dynamics: Dynamics, item_features: Tensor) -> Tensor:
        products, offsets, own = self.heads(observation, item_features)
        prices, boost, aversion = own[..., 2:], own[..., 0], own[..., 1]
        later = VALUE_SCALE * ((dynamics.moves[:, 1:].softmax(2) * prices).sum(2) + offsets[..., 0])
        gains = (1 + boost) * dynamics.rewards + later + 2 * products[..., 0]
        return dynamics.odds * gains - VALUE_SCALE * aversion * dynamics.exit_hazards


def taken(clicks: Tensor) -> Tensor:
    """What the user did, over a skip and the slots [B, 1 + K]. Several clicks share it."""
    return nn.functional.normalize(torch.cat([~clicks.any(1, keepdim=True), clicks], 1).float(), p=1)


def after(rows: Tensor, choices: Tensor) -> Tensor:
    """Of `rows` [B, 1 + C, ...], those of a skip and of each slot [B, 1 + K, ...]."""
    return at(rows, pad(choices + 1, (1, 0)))
