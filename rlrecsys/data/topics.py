"""Texts and wide matrices in a few dimensions.

The figures are those of scikit-learn's `TfidfTransformer` and `randomized_svd`, which the tests compare them
with. Importing it would take longer than preparing a million rows and 100,000 items does.
"""

import numpy as np
import polars as pl

from rlrecsys.data.vocabulary import factorize

TEXT_WIDTH, MAX_WORDS = 32, 20_000
MAX_FITTED_ROWS = 50_000
SPARE_DIRECTIONS = 10


def topics(texts: pl.Series) -> np.ndarray:
    """TF-IDF, then SVD."""
    from scipy.sparse import csr_array

    codes, distinct = factorize(texts)
    found = distinct.str.extract_all(r"\w\w+")
    numbers, words = factorize(found.explode(empty_as_null=False))
    rows = np.arange(len(found)).repeat(found.list.len().to_numpy())
    counts = csr_array((np.ones(len(rows), np.float32), (rows, numbers)), (len(found), len(words)))
    spread = np.bincount(counts.indices, minlength=len(words))
    commonest = np.argsort(-spread, kind="stable")[: min(MAX_WORDS, (spread > 1).sum())]
    if not len(commonest):  # no word is shared by two texts
        return np.zeros((len(texts), 0))

    weights = counts[:, commonest]
    rarity = 1 + np.log((len(found) + 1) / (spread[commonest] + 1).astype(np.float32))
    weights.data = (1 + np.log(weights.data)) * rarity[weights.indices]
    rows = weights.tocoo().row
    weights.data /= np.sqrt(np.bincount(rows, weights.data**2))[rows]
    vectors = (reduced(weights, TEXT_WIDTH) if weights.shape[1] > TEXT_WIDTH else weights.toarray())[codes]
    return vectors - vectors.mean(0)


def reduced(matrix: np.ndarray, width: int) -> np.ndarray:
    """The rows of a dense or sparse matrix along its `width` strongest directions (Halko et al. 2011)."""
    from scipy.linalg import lu, qr, svd

    sample = matrix[:: 1 + matrix.shape[0] // MAX_FITTED_ROWS]
    wide = sample.shape[0] < sample.shape[1]
    tall = sample.T if wide else sample
    basis = np.random.RandomState(0).normal(size=(tall.shape[1], width + SPARE_DIRECTIONS)).astype(tall.dtype)
    for side in (tall, tall.T) * (7 if width < 0.1 * tall.shape[1] else 4):
        basis = lu(side @ basis, permute_l=True, check_finite=False)[0]
    basis = qr(tall @ basis, mode="economic", check_finite=False)[0]
    left, _, right = svd(basis.T @ tall, full_matrices=False)
    of_rows, of_columns = (right.T, basis @ left) if wide else (basis @ left, right.T)
    signs = np.sign(np.take_along_axis(of_rows, np.abs(of_rows).argmax(0)[None], 0))
    return matrix @ (of_columns * signs)[:, :width]
