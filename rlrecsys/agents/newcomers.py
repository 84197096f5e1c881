"""Items that are added after training start where known items with like metadata are."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Newcomers:
    """The features of the catalogue's first items, and of those that were added at its end."""

    known: Tensor  # [E, F]
    added: Tensor  # [A, F]

    def __len__(self) -> int:
        return len(self.added)

    def regression(self, rows: Tensor, among: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """By ridge, the slopes [F, D] and intercept [D] of the first items' `rows`, or of those marked."""
        features, rows = self.known[: len(rows)], rows[: len(self.known)]
        if among is not None:
            features, rows = features[among[: len(rows)]], rows[among[: len(rows)]]
        centred = features - features.mean(0)
        slopes = torch.linalg.solve(centred.T @ centred + torch.eye(features.shape[1]), centred.T @ rows)
        return slopes, rows.mean(0) - features.mean(0) @ slopes

    def predicted(self, rows: Tensor, among: Tensor | None = None) -> Tensor:
        """A row for each added item [A, ...]."""
        slopes, intercept = self.regression(rows.flatten(1), among)
        return (intercept + self.added @ slopes).unflatten(1, rows.shape[1:])
