"""Tabular Q-learning and SARSA over the last few items (Taghipour et al., RecSys 2007).

Q(s, a) is what the visit is still worth once a user in state s takes item a. Items rank by Q times the
chance that they are taken soon. With `words`, there is one Q for each word, as in WebWatcher (Joachims
et al., IJCAI 1997), and a user's keywords are those of their last items.
"""

from typing import TYPE_CHECKING, Literal, Self

import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor

from rlrecsys.agents.shipped import FittedPolicy, PolicySpec
from rlrecsys.core.errors import InputError
from rlrecsys.core.observation import NO_ITEM, Observation, Slates
from rlrecsys.core.progress import Progress
from rlrecsys.core.settings import Settings
from rlrecsys.data.splits import Part
from rlrecsys.recommenders.planning.histories import MEMORY, LoggedHistories, recent_items
from rlrecsys.recommenders.planning.table import StateTable, longest_known, suffix_keys
from rlrecsys.recommenders.scores import best_slates, in_tiers

if TYPE_CHECKING:
    from rlrecsys.data.dataset import Dataset

SETTLED = 1e-4
"""Sweeps stop once no value moves by more than this share of the largest."""


class NGramConfig(Settings):
    order: int = Field(3, ge=1, le=10, description="the items in a state")
    update: Literal["q-learning", "sarsa"] = "q-learning"
    gamma: float = Field(0.9, ge=0, lt=1)
    lookahead: PositiveInt = Field(5, description="an item counts if it is among this many next clicks")
    decay: float = Field(0.7, gt=0, le=1, description="and by this factor less for each click in between")
    back_off: PositiveFloat = Field(100, description="the next shorter state weighs as this many clicks")
    words: NonNegativeInt = Field(0, description="reward the TF-IDF weights of this many catalogue words")
    sweeps: PositiveInt = Field(200, description="passes over the log, at most")


class NGramQ(FittedPolicy[NGramConfig]):
    name = "ngram-q"
    config_class = NGramConfig
    memory = MEMORY
    values: Tensor  # [E, W]: Q of each entry of the table, for each word or for the objective alone
    words: Tensor  # [N, W]: TF-IDF weights, or ones

    def __init__(self, spec: PolicySpec) -> None:
        super().__init__(spec)
        self.table = StateTable()
        self.register_buffer("values", torch.zeros(0, 0))
        self.register_buffer("words", torch.zeros(0, 0))

    @classmethod
    def fit(cls, dataset: "Dataset", upto: Part, config: NGramConfig, seed: int, progress: Progress) -> Self:
        policy = cls.blank(len(dataset.item_features), config)
        histories = LoggedHistories.of(
            dataset, upto, (config.order + 1) * config.lookahead * (1 + config.words // 8)
        )
        policy.words = _tf_idf(dataset, config.words) if config.words else torch.ones(policy.spec.items, 1)
        policy._learn(
            histories, policy.words[histories.items] if config.words else histories.rewards[:, None]
        )
        progress(cls.name, 1, f"{len(policy.table.keys):,} states")
        return policy

    def _learn(self, histories: LoggedHistories, rewards: Tensor) -> None:
        """Q ← Q + α (r + γ next − Q) with α = 1 / (1 + visits) is a running mean, so a sweep takes means."""
        from scipy.sparse import csr_array

        config, table = self.config, self.table
        origins, taken, weights = histories.ahead(config.lookahead, config.decay)
        entries = table.count(
            suffix_keys(histories.before(config.order))[origins].T, histories.items[taken], weights
        )
        cells = [part.expand_as(entries).flatten().numpy() for part in (weights, entries, taken)]
        sightings = csr_array((cells[0], cells[1:]), (len(table.items), len(histories)))
        states, arrivals = table.states, longest_known(table.keys, histories.after(config.order))
        evidence = (table.shares * table.totals[states] + config.back_off)[:, None]
        shorter = torch.full_like(states, len(states))  # the empty state backs off to the mean of all
        shorter[entries[1:]] = entries[:-1]
        # Where the log stops before the visit does, the last action stands in for the unseen next one.
        goes_on = histories.users.diff(append=torch.tensor([-1])) == 0
        next_entries = entries[-1, torch.arange(len(histories)) + goes_on]

        values = torch.zeros(len(states), rewards.shape[1])
        for _ in range(config.sweeps):
            if config.update == "sarsa":
                following = values[next_entries]
            else:
                following = torch.segment_reduce(values, "max", offsets=table.offsets)[arrivals]
            targets = rewards + config.gamma * histories.stays[:, None] * following
            prior = torch.cat([values, targets.mean(0, keepdim=True)])[shorter]
            sums = torch.from_numpy(sightings @ targets.numpy())
            values, previous = (sums + config.back_off * prior) / evidence, values
            if (values - previous).abs().max() <= SETTLED * values.abs().max():
                break
        self.values = values

    def chances(self, windows: Tensor) -> Tensor:
        """That each item is taken soon [B, N]. A state passes on to the next shorter what it cannot tell."""
        keys = suffix_keys(windows).flip(1)
        totals = self.table.totals_at(keys)
        passed_on = self.config.back_off / (totals + self.config.back_off)
        weights = passed_on.cumprod(1) * totals / self.config.back_off
        return self.table.mixture(keys, weights / weights.sum(1, keepdim=True), len(self.words))

    def worth(self, windows: Tensor) -> Tensor:
        """Q [B, N], each from the longest state in which the item was seen."""
        keywords = (self.words[windows] * (windows != NO_ITEM)[..., None]).sum(1) + self.words.mean(0)
        keywords /= keywords.sum(1, keepdim=True)
        worth = torch.zeros(len(windows), len(self.words))
        for keys in suffix_keys(windows).T:
            rows, entries = self.table.entries_at(keys)
            worth[rows, self.table.items[entries]] = (self.values[entries] * keywords[rows]).sum(1)
        return worth

    def act(self, observation: Observation, k: int, generator: torch.Generator | None = None) -> Slates:
        windows = recent_items(observation.history, self.config.order, len(self.words))
        chances = self.chances(windows)
        return best_slates(in_tiers(chances * self.worth(windows), chances > 0, chances), observation.mask, k)


def _tf_idf(dataset: "Dataset", words: int) -> Tensor:
    """The weights [N, W] of the commonest words in the catalogue's text and categories."""
    import polars as pl
    from sklearn.feature_extraction.text import TfidfVectorizer

    remedy = "agent.words needs a catalogue with text. Give one with --items, or set agent.words=0."
    if (catalogue := dataset.encoder.catalogue) is None:
        raise InputError(remedy)
    text = catalogue.drop("item").select(pl.col(pl.String), pl.col(pl.List(pl.String)).list.join(" "))
    try:
        documents = text.select(pl.concat_str(pl.all(), separator=" ", ignore_nulls=True)).to_series()
        weights = TfidfVectorizer(max_features=words, stop_words="english").fit_transform(documents)
    except (ValueError, pl.exceptions.PolarsError):
        raise InputError(remedy) from None
    return torch.from_numpy(weights.toarray()).float()
