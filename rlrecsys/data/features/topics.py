"""Texts and wide matrices in a few dimensions. scikit-learn is slow to import."""

import numpy as np
import polars as pl

from rlrecsys.data.schema.vocabulary import factorize

TEXT_WIDTH, MAX_WORDS = 32, 20_000
MAX_FITTED_ROWS = 50_000
YEAR, YEAR_WEIGHT = r"\(((?:19|20)[0-9]{2})\)", 0.2


def topics(texts: pl.Series) -> np.ndarray:
    """TF-IDF, then SVD. Polars finds the words, many times faster than scikit-learn's vectoriser."""
    from scipy.sparse import csr_array
    from sklearn.feature_extraction.text import TfidfTransformer

    codes, distinct = factorize(texts)
    found = distinct.str.replace_all(YEAR, "").str.extract_all(r"\w\w+")
    numbers, words = factorize(found.explode(empty_as_null=False))
    rows = np.arange(len(found)).repeat(found.list.len().to_numpy())
    counts = csr_array((np.ones(len(rows), np.float32), (rows, numbers)), (len(found), len(words)))
    spread = np.bincount(counts.indices, minlength=len(words))
    commonest = np.argsort(-spread, kind="stable")[: min(MAX_WORDS, (spread > 1).sum())]
    if not len(commonest):  # no word is shared by two texts
        return _years(texts)

    weights = TfidfTransformer(sublinear_tf=True).fit_transform(counts[:, commonest])
    vectors = (reduced(weights, TEXT_WIDTH) if weights.shape[1] > TEXT_WIDTH else weights.toarray())[codes]
    return np.concatenate([vectors - vectors.mean(0), _years(texts)], axis=1)


def _years(texts: pl.Series) -> np.ndarray:
    """One faint column, or none. As words, years would be the commonest, and all that two titles share."""
    years = texts.str.extract(YEAR).cast(pl.Float32)
    if years.drop_nulls().n_unique() < 2:
        return np.zeros((len(texts), 0), np.float32)
    return YEAR_WEIGHT * (years.rank() / years.count() - 0.5).fill_null(0).to_numpy()[:, None]


def reduced(matrix: np.ndarray, width: int) -> np.ndarray:
    """The rows of a dense or sparse matrix along its `width` strongest directions."""
    from sklearn.utils.extmath import randomized_svd

    sample = matrix[:: 1 + matrix.shape[0] // MAX_FITTED_ROWS]
    return matrix @ randomized_svd(sample, width, random_state=0)[2].T
