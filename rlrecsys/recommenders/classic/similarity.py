"""How alike two sparse vectors are."""

import numpy as np

from rlrecsys.recommenders.classic.sparse import (
    BLOCK,
    Matrix,
    row_means,
    row_numbers,
    row_sizes,
    sparse,
    with_values,
)


def centred(vectors: Matrix, similarity: str, column_means: np.ndarray) -> Matrix:
    """Pearson takes away a vector's own mean. Adjusted cosine takes away each entry's column's mean."""
    if similarity == "pearson":
        return with_values(vectors, _flushed(vectors.data, row_means(vectors)[row_numbers(vectors)]))
    if similarity == "adjusted-cosine":
        return with_values(vectors, _flushed(vectors.data, column_means[vectors.indices]))
    return vectors


def _flushed(values: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Rounding must not pass for an opinion, since a cosine would scale it up to 1."""
    return np.where(np.isclose(values, means, rtol=1e-4), 0, values - means)


class Cosines:
    """Compares vectors with the columns of `others` [D, M]."""

    def __init__(self, others: Matrix, co_rated: bool, jaccard: bool) -> None:
        """With `co_rated`, lengths are taken over the entries that both vectors have."""
        self.others, self.co_rated, self.jaccard = others, co_rated, jaccard
        self.present, self.squares = with_values(others, 1), with_values(others, others.data**2)
        self.sizes, self.lengths = self.present.sum(0), np.sqrt(self.squares.sum(0))

    def __call__(self, vectors: Matrix) -> Matrix:
        """[B, M] for `vectors` [B, D]."""
        cosines = sparse(vectors @ self.others)
        present, squares = with_values(vectors, 1), with_values(vectors, vectors.data**2)
        if self.co_rated:
            lengths = (squares @ self.present).multiply(present @ self.squares).sqrt()
            cosines = cosines.multiply(with_values(lengths, 1 / lengths.data))
        else:
            cosines.data /= np.sqrt(squares.sum(1))[row_numbers(cosines)] * self.lengths[cosines.indices]
        if self.jaccard:
            shared = present @ self.present
            either = row_sizes(vectors)[row_numbers(shared)] + self.sizes[shared.indices] - shared.data
            cosines = cosines.multiply(with_values(shared, shared.data / either))
        return sparse(cosines)

    def work(self, vectors: Matrix) -> np.ndarray:
        """How many products each of `vectors` takes."""
        return with_values(vectors, 1) @ row_sizes(self.others).astype(float)

    def blocks(self, vectors: Matrix) -> list[slice]:
        """Runs of `vectors` whose similarities fit in memory."""
        held = self.work(vectors).clip(max=self.others.shape[1]).cumsum() // BLOCK
        starts = np.flatnonzero(np.diff(held, prepend=-1))
        return list(map(slice, starts, [*starts[1:], vectors.shape[0]]))
