"""Texts and wide matrices in a few dimensions. scikit-learn is slow to import."""

from collections.abc import Callable

import numpy as np
import polars as pl

from rlrecsys.data.schema.vocabulary import factorize

TEXT_WIDTH, MAX_WORDS = 32, 20_000
MAX_FITTED_ROWS = 50_000
YEAR, YEAR_WEIGHT = r"\(((?:19|20)[0-9]{2})\)", 0.2

Embed = Callable[[pl.Series], np.ndarray]
"""From texts to their vectors."""


def topics(texts: pl.Series) -> np.ndarray:
    """TF-IDF, then SVD. Polars finds the words, many times faster than scikit-learn's vectoriser."""
    from scipy.sparse import csr_array
    from sklearn.feature_extraction.text import TfidfTransformer

    codes, distinct = factorize(texts)
    found = distinct.str.extract_all(r"\w\w+")
    numbers, words = factorize(found.explode(empty_as_null=False))
    rows = np.arange(len(found)).repeat(found.list.len().to_numpy())
    counts = csr_array((np.ones(len(rows), np.float32), (rows, numbers)), (len(found), len(words)))
    spread = np.bincount(counts.indices, minlength=len(words))
    commonest = np.argsort(-spread, kind="stable")[: min(MAX_WORDS, (spread > 1).sum())]
    if not len(commonest):  # no word is shared by two texts
        return np.zeros((len(texts), 0))

    weights = TfidfTransformer(sublinear_tf=True).fit_transform(counts[:, commonest])
    vectors = (reduced(weights, TEXT_WIDTH) if weights.shape[1] > TEXT_WIDTH else weights.toarray())[codes]
    return vectors - vectors.mean(0)


def text_features(texts: pl.Series, embed: Embed = topics) -> np.ndarray:
    """A year in brackets becomes one faint column. As a word, it would be all that most titles share."""
    vectors, years = embed(texts.str.replace_all(YEAR, "")), texts.str.extract(YEAR).cast(pl.Float32)
    if years.drop_nulls().n_unique() < 2:
        return vectors
    column = YEAR_WEIGHT * (years.rank() / years.count() - 0.5).fill_null(0).to_numpy()
    return np.column_stack([vectors, column])


def reduced(matrix: np.ndarray, width: int) -> np.ndarray:
    """The rows of a dense or sparse matrix along its `width` strongest directions."""
    from sklearn.utils.extmath import randomized_svd

    sample = matrix[:: 1 + matrix.shape[0] // MAX_FITTED_ROWS]
    return matrix @ randomized_svd(sample, width, random_state=0)[2].T
