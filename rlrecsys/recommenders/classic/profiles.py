"""Methods that give each item a vector and each user a profile, and score by the dot product."""

from typing import TYPE_CHECKING, ClassVar, Literal, TypeVar

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn.functional import normalize

from rlrecsys.agents.shipped import PolicySpec
from rlrecsys.data.splits import Part
from rlrecsys.recommenders.classic.base import Classic, ClassicConfig
from rlrecsys.recommenders.classic.sparse import Matrix, row_means, row_numbers, with_values

if TYPE_CHECKING:
    from rlrecsys.data.dataset import Dataset

Config = TypeVar("Config", bound=ClassicConfig)


class Profiled(Classic[Config]):
    placed_vectors: Tensor
    """[N, D]. Under this name, an item that is added later gets a row from its metadata."""

    def __init__(self, spec: PolicySpec) -> None:
        super().__init__(spec)
        self.register_buffer("placed_vectors", torch.zeros(0, 0))

    @property
    def width(self) -> int:
        return len(self.placed_vectors)

    def profiles(self, users: Matrix) -> Tensor:
        """[B, D]."""
        return torch.from_numpy(users @ self.placed_vectors.numpy())

    def predict(self, users: Matrix, mask: Tensor) -> Tensor:
        return self.profiles(users) @ self.placed_vectors.T


class FactorisationConfig(ClassicConfig):
    tried: ClassVar = {"factors": (32, 8, 16, 64, 128)}

    factors: PositiveInt | None = None


class Factorisation(Profiled[FactorisationConfig]):
    """PureSVD (Cremonesi, Koren and Turrin 2010): X ≈ UΣVᵀ, and a history x scores xVVᵀ."""

    name = "mf"
    config_class = FactorisationConfig

    def learn(self, ratings: Matrix, dataset: "Dataset", upto: Part, seed: int) -> None:
        from sklearn.utils.extmath import randomized_svd

        factors = randomized_svd(ratings, self.config.factors, random_state=seed % 2**32)[2]
        self.placed_vectors = torch.from_numpy(factors.T.copy())


class ContentConfig(ClassicConfig):
    tried: ClassVar = {"form": ("cosine", "ridge")}

    form: Literal["cosine", "ridge"] | None = None
    dislike: NonNegativeFloat = Field(0.25, description="the weight of items worth less than the log's mean")
    ridge: PositiveFloat = 1.0


class Content(Profiled[ContentConfig]):
    """Content-based (Pazzani and Billsus 2007). Without a catalogue, an item's content is its embedding.

    `cosine`: the profile is the mean of the liked items, less `dislike` times the mean of the others.
    `ridge`: it is the user's own regression from content to rating, with 0 for all that is unrated.
    """

    name = "content"
    config_class = ContentConfig
    mean_rating: Tensor
    precision: Tensor  # [D, D]

    def __init__(self, spec: PolicySpec) -> None:
        super().__init__(spec)
        self.register_buffer("mean_rating", torch.zeros(()))
        self.register_buffer("precision", torch.zeros(0, 0))

    def learn(self, ratings: Matrix, dataset: "Dataset", upto: Part, seed: int) -> None:
        from rlrecsys.data.features.embeddings import item_embeddings

        content = dataset.item_features
        if not content.any():
            content = torch.from_numpy(
                item_embeddings(dataset.sequences, dataset.parts <= upto, content.numpy())
            )
        self.placed_vectors = vectors = normalize(content).contiguous()
        gram = vectors.T @ vectors + self.config.ridge * torch.eye(vectors.shape[1])
        self.precision = gram.inverse().contiguous()  # as it will be once loaded, so that ties fall alike
        self.mean_rating = torch.tensor(ratings.data.mean())

    def profiles(self, users: Matrix) -> Tensor:
        if self.config.form == "ridge":
            return super().profiles(users) @ self.precision
        disliked = users.data < float(self.mean_rating - 1e-4 * self.mean_rating.abs())
        shares = row_means(with_values(users, disliked))[row_numbers(users)]
        weights = np.where(disliked, -self.config.dislike, 1) / np.where(disliked, shares, 1 - shares)
        return normalize(super().profiles(with_values(users, weights)))
