"""Text features, against scikit-learn's."""

import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.utils.extmath import randomized_svd

from rlrecsys.data.topics import reduced, topics


@pytest.mark.parametrize("shape", [(200, 30), (30, 200), (200, 100), (8, 3)])
def test_the_strongest_directions(shape):
    matrix = np.random.default_rng(0).normal(size=shape)
    expected = matrix @ randomized_svd(matrix, 5, random_state=0)[2].T
    assert reduced(matrix, 5) == pytest.approx(expected, abs=1e-6)


def test_the_weights_of_words():
    texts = ["red red shoe", "blue shoe", "red hat", "old map", "blue hat, red band"]
    weights = TfidfVectorizer(sublinear_tf=True, min_df=2).fit_transform(texts).toarray()
    weights -= weights.mean(0)
    vectors = topics(pl.Series(texts))
    assert vectors @ vectors.T == pytest.approx(weights @ weights.T, abs=1e-6)


def test_neither_pandas_nor_scikit_learn_is_imported():
    code = (
        "import sys, polars; from rlrecsys.data.topics import topics;"
        "topics(polars.Series([f'w{n} w{n + 1}' for n in range(50)]));"
        "sys.exit('pandas' in sys.modules or 'sklearn' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
