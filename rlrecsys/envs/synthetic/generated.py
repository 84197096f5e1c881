"""Worlds in which real effects and confounders are mixed at random."""

from dataclasses import dataclass
from functools import partial
from itertools import product

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, one_hot, pad

from rlrecsys.core.batch import Batch
from rlrecsys.core.observation import NO_ITEM, Observation
from rlrecsys.core.policy import MASKED, Policy, uniform_like, without
from rlrecsys.envs.rules import ScoreRule
from rlrecsys.envs.synthetic.mechanisms import Mechanisms
from rlrecsys.envs.world import Response, World, choose_one

LOGGED_DAYS, LONGEST_VISIT, MOST_STEPS = 56, 40, 120
SLATE_DAYS = 20 / 86_400


@dataclass
class Customer(Batch):
    favourite: Tensor  # [B, topics] one-hot
    posterior: Tensor  # [B, topics] what the clicks so far say of it, as log-odds
    boredom: Tensor  # [B, topics]
    unlocked: Tensor  # [B, keys] float
    activity: Tensor  # [B]
    day: Tensor  # [B] double, from the start of the log
    last_day: Tensor  # [B] double
    mood: Tensor  # [B]
    goodwill: Tensor  # [B] what this visit adds to the log-odds of a return
    depth: Tensor  # [B] steps in this visit
    allowed: Tensor  # [B, N] bool


class Generated(World[Customer]):
    """The mechanisms are those of `Mechanisms`.

    Items: a topic and a pull ~ N(-1.6, 0.5²). Quality and the effect on returns fall with the pull.
        With `unlocking`, a sixth of the items are dull keys, and a sixth are six times as dear and
        unwanted until their key has been clicked.
    Choice: softmax over the slate and no click, or each slot on its own; 0.2 is lost with each slot down.
    End: by the odds of leaving. With `days`, the user may come back, until so many days have passed.
    Observation: the inner state.
    Rules: they know every item and mechanism and infer the favourite topic, but know nothing hidden.
    """

    name = "generated"
    traits: Tensor
    topic: Tensor
    key: Tensor

    def __init__(self, config: Mechanisms) -> None:
        super().__init__()
        self.config, self.slate_size, self.days = config, config.slate_size, config.days
        self.horizon, self.several_clicks = (
            MOST_STEPS if config.days else LONGEST_VISIT,
            config.several_clicks,
        )
        generator, numbers = torch.Generator().manual_seed(config.seed or 0), torch.arange(config.items)
        pull, quality, retention, price = torch.randn((4, config.items), generator=generator)
        niche, nightly, annoying = torch.rand((3, config.items), generator=generator)
        roles = numbers % 6 if config.unlocking else numbers * 0 + 2
        opener, dear, topic = roles == 0, roles == 1, numbers // 6 % config.topics
        traits = {
            "pull": -1.6
            + 0.5 * pull
            - 0.6 * opener
            - (0.3 + config.unlocking) * dear
            - config.several_clicks / 2,
            "quality": config.quality * (0.7 * quality - 0.7 * pull),
            "retention": config.retention * (0.7 * retention - 0.7 * pull),
            "price": (config.price_spread * price).exp() * (1 - 0.5 * opener + 5 * dear),
            "niche": niche < 0.25,
            "nightly": nightly < 0.3,
            "annoying": annoying < 1 / 6,
            "opener": opener,
            "dear": dear,
            "week": torch.randint(8, (config.items,), generator=generator),
        }
        traits["retention"] -= config.wear * traits["quality"]
        self.trait_names = list(traits)
        self.register_buffer("traits", torch.stack([each.float() for each in traits.values()]))
        self.register_buffer("topic", topic)
        self.register_buffer("key", topic if config.unlocks == "topic" else numbers // 6)
        self.register_buffer(
            "item_features", torch.cat([one_hot(topic, config.topics), self.traits[:9].T], 1)
        )

    def start(self, users: int, generator: torch.Generator) -> Customer:
        config, zeros = self.config, torch.zeros(users, device=self.device)
        topic = torch.randint(config.topics, (users,), generator=generator, device=self.device)
        favourite = one_hot(topic, config.topics).float()
        unlocked = zeros.new_zeros((users, int(self.key.max()) + 1))
        activity = torch.randn(users, generator=generator, device=self.device)
        day = LOGGED_DAYS * uniform_like(zeros, generator).double()
        allowed = zeros.new_ones((users, config.items), dtype=torch.bool)
        blank = 0 * favourite
        return Customer(
            favourite, blank, blank, unlocked, activity, day, day + config.days, zeros, zeros, zeros, allowed
        )

    def observe(self, state: Customer) -> Observation:
        numbers = torch.stack([state.activity, state.day.float(), state.mood, state.goodwill, state.depth], 1)
        inner = [numbers, state.favourite, state.posterior.softmax(1), state.boredom, state.unlocked]
        return Observation(state.allowed, torch.cat(inner, 1))

    def clock(self, state: Customer) -> Tensor:
        return state.day

    def step(self, state: Customer, choices: Tensor, generator: torch.Generator) -> tuple[Customer, Response]:
        config, items, shown = self.config, choices.clamp(min=0), choices != NO_ITEM
        slots, topics = torch.arange(choices.shape[1], device=self.device), self.topic[items]
        public = self._public_appeal(state.boredom, state.unlocked).gather(1, items) - 0.2 * slots
        scores = public + config.taste * state.favourite.gather(1, topics)
        scores = scores + config.activity * state.activity[:, None] * self._trait("niche")[items]
        if config.several_clicks:
            clicks = (uniform_like(scores, generator) < scores.sigmoid()) & shown
        else:
            clicks = choose_one(scores, choices, generator)

        def clicked(trait: str) -> Tensor:
            return self._trait(trait)[items] * clicks

        luck = torch.randn(scores.shape, generator=generator, device=self.device) * config.price_spread
        rewards = clicked("price") * (luck - config.price_spread**2 / 2).exp()
        mood = config.mood_decay * state.mood + clicked("quality").sum(1)
        goodwill = state.goodwill + clicked("retention").sum(1) - config.exhaustion
        leaving = (
            config.leaving - mood + config.annoyance * ((self._trait("annoying")[items] * shown).sum(1) - 0.5)
        )
        leaving = leaving - config.activity * state.activity - self._keenness(state.day)
        leave_luck, return_luck, wait = uniform_like(mood[:, None].expand(-1, 3), generator).unbind(1)
        ended = (leave_luck < leaving.sigmoid()) | (state.depth + 1 >= LONGEST_VISIT)
        gap = (0.5 - 3 * (1 - wait).log()) * ended
        returning = 0.8 + 4 * config.exhaustion + goodwill + config.loyalty * state.activity
        left = ended & ((return_luck >= returning.sigmoid()) | (state.day + gap >= state.last_day))
        after = Customer(
            state.favourite,
            state.posterior + self._evidence(public, topics, clicks, shown),
            (0.7 * state.boredom).scatter_add(1, topics, clicks.float()) * ~ended[:, None],
            state.unlocked.scatter_add(1, self.key[items], clicked("opener")).clamp(max=1),
            state.activity,
            state.day + gap + SLATE_DAYS,
            state.last_day,
            mood * ~ended,
            goodwill * ~ended,
            (state.depth + 1) * ~ended,
            state.allowed if config.repeats else without(state.allowed, choices.where(clicks, NO_ITEM)),
        )
        response = Response.observed(choices, clicks, rewards, left)
        response.gap = gap * ~left
        return after, response

    def click_scores(self, observation: Observation) -> Tensor:
        numbers, favourite, _, boredom, unlocked = self._parts(observation)
        hidden = self.config.activity * numbers[:, :1] * self._trait("niche")
        return self._public_appeal(boredom, unlocked) + hidden + self.config.taste * favourite[:, self.topic]

    def logging_policy(self, noise: float) -> Policy:
        return ScoreRule(self._logged_scores, noise * (0.15 if self.config.logger == "rigid" else 1))

    @property
    def item_groups(self) -> Tensor:
        return self.topic

    def rules(self) -> dict[str, Policy]:
        config = self.config
        grid = product(
            (0, 1, 2, 4, -1) if config.quality or config.annoyance else (0,),
            (0, 1, 2, 4) if config.retention or config.wear else (0,),
            (0, 1.5, 3, 5) if config.unlocking else (0,),
        )
        return {"informed click-greedy": ScoreRule(self._expected_appeal)} | {
            "staying {}, returning {}, unlocking {}".format(*weights): ScoreRule(
                partial(self._rule, *weights)
            )
            for weights in grid
        }

    def _rule(self, staying: float, returning: float, unlocking: float, seen: Observation) -> Tensor:
        unlocked, dear = self._parts(seen)[-1][:, self.key], self._trait("dear")
        short = (unlocked * dear * seen.mask).sum(1, keepdim=True) < self.slate_size
        keeping = self._trait("quality") - 3 * self.config.annoyance * self._trait("annoying")
        later = staying * keeping + returning * self._trait("retention")
        later = later + unlocking * self._trait("opener") * (1 - unlocked) * short
        return self._expected_appeal(seen) + self._trait("price").log() + later

    def _expected_appeal(self, seen: Observation) -> Tensor:
        _, _, posterior, boredom, unlocked = self._parts(seen)
        odds = torch.lerp(torch.ones_like(posterior), (0 * posterior + self.config.taste).exp(), posterior)
        return self._public_appeal(boredom, unlocked) + odds.log()[:, self.topic]

    def _logged_scores(self, seen: Observation) -> Tensor:
        config, day = self.config, seen.context[:, 1:2]
        planned = config.hours * 1.5 * (2 * _night(day) - 1) * self._trait("nightly")
        planned = planned + config.campaigns * 1.5 * ((day // 7) % 8 == self._trait("week"))
        if config.logger == "knowing":
            return planned + 0.7 * self.click_scores(seen)
        if config.logger == "adaptive":
            return planned + 0.7 * self._expected_appeal(seen)
        return planned + (config.logger != "random") * 0.6 * self._trait("pull")

    def _public_appeal(self, boredom: Tensor, unlocked: Tensor) -> Tensor:
        opened = self.config.unlocking * self._trait("dear") * unlocked[:, self.key]
        return self._trait("pull") - self.config.boredom * boredom[:, self.topic] + opened

    def _keenness(self, day: Tensor) -> Tensor:
        weeks = torch.cos(2.4 * (day // 7))
        return (self.config.hours * (_night(day) - 1 / 3) + self.config.campaigns * 0.7 * weeks).float()

    def _evidence(self, public: Tensor, topics: Tensor, clicks: Tensor, shown: Tensor) -> Tensor:
        """The log-likelihood of `clicks`, were each topic the favourite [B, topics]."""
        scores = public[..., None] + self.config.taste * one_hot(topics, self.config.topics)
        if self.config.several_clicks:
            return (logsigmoid(scores.where(clicks[..., None], -scores)) * shown[..., None]).sum(1)
        options = pad(scores.masked_fill(~shown[..., None], MASKED), (0, 0, 0, 1))
        return (scores * clicks[..., None]).sum(1) - options.logsumexp(1)

    def _parts(self, seen: Observation) -> tuple[Tensor, ...]:
        sizes = [5, *[self.config.topics] * 3]
        return seen.context.split([*sizes, seen.context.shape[1] - sum(sizes)], 1)

    def _trait(self, name: str) -> Tensor:
        return self.traits[self.trait_names.index(name)]


def _night(day: Tensor) -> Tensor:
    return (day % 1 < 1 / 3).float()
