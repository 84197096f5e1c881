"""The seven kinds of hybrid (Burke 2002), each made of two of the other classics."""

from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
import torch
from pydantic import Field, PositiveInt, model_validator
from torch import Tensor
from torch.nn.functional import normalize

from rlrecsys.agents.shipped import PolicySpec
from rlrecsys.core.errors import InputError
from rlrecsys.core.observation import NO_ITEM, Observation, Slates
from rlrecsys.core.policy import MASKED
from rlrecsys.core.progress import Progress
from rlrecsys.core.settings import unknown
from rlrecsys.data.splits import Part
from rlrecsys.recommenders.classic import combinators
from rlrecsys.recommenders.classic.base import Classic, ClassicConfig
from rlrecsys.recommenders.classic.ease import Ease
from rlrecsys.recommenders.classic.neighbours import ItemNeighbours, UserNeighbours
from rlrecsys.recommenders.classic.profiles import Content, Factorisation, Profiled
from rlrecsys.recommenders.classic.sparse import (
    Matrix,
    Stored,
    dense,
    row_blocks,
    row_means,
    row_sizes,
    sparse,
    stacked,
    top_entries,
    with_values,
)
from rlrecsys.recommenders.scores import in_order

if TYPE_CHECKING:
    from rlrecsys.data.dataset import Dataset

PARTS: dict[str, type[Classic]] = {
    part.name: part for part in (Ease, ItemNeighbours, UserNeighbours, Factorisation, Content)
}
MOST_PSEUDO_SCORES = 2e10
"""Users × items, all of which feature augmentation must score."""

Kind = Literal[
    "weighted", "switching", "mixed", "cascade", "feature-combination", "feature-augmentation", "meta-level"
]


class HybridConfig(ClassicConfig):
    tried: ClassVar = {"weight": (0.2, 0.0, 0.1, 0.35, 0.5)}

    kind: Kind = "weighted"
    first: str = "ease"
    second: str = "content"
    first_settings: dict[str, Any] = Field(default_factory=dict)
    second_settings: dict[str, Any] = Field(default_factory=dict)
    weight: float | None = Field(None, ge=0, le=1, description="of the second, or of what it adds")
    switch_below: PositiveInt = Field(5, description="a history of fewer items goes to the second")
    shortlist: PositiveInt = Field(30, description="items of a cascade, pseudo-ratings, or neighbours")

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.part("first")
        profiled = issubclass(self.part("second")[0], Profiled)
        if self.kind in ("feature-combination", "meta-level") and not profiled:
            raise ValueError(f"{self.kind} works on the second's vectors, so that must be content or mf.")
        return self

    def part(self, place: str) -> tuple[type[Classic], Any]:
        if (name := getattr(self, place)) not in PARTS:
            raise ValueError(f"{place}: {unknown('part', name, PARTS)}")
        settings = getattr(self, f"{place}_settings") | {"signal": self.signal, "memory": self.memory}
        return PARTS[name], PARTS[name].config_class.parse(settings, f"{place}_settings")

    def alternatives(self) -> list[Self]:
        weighs = self.kind in ("weighted", "feature-combination", "feature-augmentation")
        return super().alternatives() if weighs else [self]


class Hybrid(Classic[HybridConfig]):
    """Four kinds join the parts' rankings. In the other three, the second feeds what ranks.

    `feature-combination`: the first learns from users and, as further users, the second's item features.
    `feature-augmentation`: the first sees each history with the second's best items as pseudo-ratings.
    `meta-level`: in place of the first, user neighbours are found among the second's profiles.
    """

    name = "hybrid"
    config_class = HybridConfig
    first: Classic
    second: Any
    known_profiles: Tensor  # [U, D]

    def __init__(self, spec: PolicySpec) -> None:
        super().__init__(spec)
        (first, first_config), (second, second_config) = map(self.config.part, ("first", "second"))
        self.second = second.blank(spec.items, second_config)
        if self.config.kind == "meta-level":
            self.known_ratings = Stored()
            self.register_buffer("known_profiles", torch.zeros(0, 0))
        else:
            self.first = first.blank(spec.items, first_config)

    @property
    def width(self) -> int:
        return max(
            len(self.popularity), *(part.width for part in self.children() if isinstance(part, Classic))
        )

    @classmethod
    def fit(cls, dataset: "Dataset", upto: Part, config: HybridConfig, seed: int, progress: Progress) -> Self:
        """Each part's own settings are chosen first, with that part alone."""
        for place in ("second",) if config.kind == "meta-level" else ("first", "second"):
            method, settings = config.part(place)
            if len(settings.alternatives()) > 1:
                chosen = method.fit(dataset, Part.TRAIN, settings, seed, progress).config
                config = config.model_copy(update={f"{place}_settings": chosen.model_dump()})
        return super().fit(dataset, upto, config, seed, progress)

    def learn(self, ratings: Matrix, dataset: "Dataset", upto: Part, seed: int) -> None:
        self.second = self.second.learned(dataset, upto, self.second.config, seed, ratings)
        match self.config.kind:
            case "meta-level":
                self.known_ratings.hold(ratings)
                self.known_profiles = normalize(self.second.profiles(ratings))
                return
            case "feature-combination":
                ratings = self._with_features(ratings)
            case "feature-augmentation":
                ratings = self._with_pseudo_ratings(ratings)
        self.first = self.first.learned(dataset, upto, self.first.config, seed, ratings)

    def predict(self, users: Matrix, mask: Tensor) -> Tensor:
        config = self.config
        if config.kind == "meta-level":
            return self._by_profiles(users)
        if config.kind == "feature-combination":
            return self.first.scores(users, mask)
        if config.kind == "feature-augmentation":
            return self.first.scores(self._with_pseudo_ratings(users), mask)
        both = self.first.scores(users, mask), self.second.scores(users, mask)
        if config.kind == "switching":
            return combinators.switching(*both, torch.from_numpy(row_sizes(users) < config.switch_below))
        if config.kind == "mixed":
            return combinators.mixed(*both, mask)
        if config.kind == "cascade":
            return combinators.cascade(*both, mask, config.shortlist)
        return combinators.weighted(*both, config.weight or 0)

    def act(self, observation: Observation, k: int, generator: torch.Generator | None = None) -> Slates:
        """Two kinds order by ranks. Their score is the mean of the parts' standard scores, if positive."""
        slates = super().act(observation, k, generator)
        if self.config.kind in ("mixed", "cascade"):
            assert observation.history is not None
            users, mask = self.vectors(observation.history), observation.mask
            mean = combinators.weighted(self.first.scores(users, mask), self.second.scores(users, mask), 0.5)
            values = mean.gather(1, slates.choices.clamp(min=0)).clamp(min=1e-3)
            slates.scores = in_order(values, slates.choices != NO_ITEM, self.config.shortlist)
        return slates

    def _with_features(self, ratings: Matrix) -> Matrix:
        """At weight 1, an item's features count for as much as the ratings of a typically clicked item."""
        masses = with_values(ratings, ratings.data**2).sum(0)
        scale = np.sqrt((self.config.weight or 0) * np.average(masses, weights=masses + 1e-9))
        return stacked([ratings, sparse(scale * normalize(self.second.placed_vectors).T.numpy())])

    def _with_pseudo_ratings(self, users: Matrix) -> Matrix:
        if users.shape[0] * users.shape[1] > MOST_PSEUDO_SCORES:
            raise InputError(
                f"feature-augmentation takes up to {MOST_PSEUDO_SCORES:.0e} users × items. Use another kind."
            )

        def pseudo(block: Matrix) -> Matrix:
            unrated = dense(with_values(block, 1)) == 0
            best = top_entries(
                self.second.scores(block, unrated).where(unrated, MASKED), self.config.shortlist
            )
            # Someone with no history gets none, and so keeps the popular items.
            worth = (self.config.weight or 0) * row_means(block)
            return with_values(best, worth.repeat(row_sizes(best)) * (best.data > MASKED))

        return users + stacked(map(pseudo, row_blocks(users, self.width)))

    def _by_profiles(self, users: Matrix) -> Tensor:
        def neighbours(block: Matrix) -> Matrix:
            likeness = normalize(self.second.profiles(block)) @ self.known_profiles.T
            return top_entries(likeness.clamp(min=0), self.config.shortlist)

        near = stacked(map(neighbours, row_blocks(users, len(self.known_profiles))))
        return dense(near @ self.known_ratings.matrix)
