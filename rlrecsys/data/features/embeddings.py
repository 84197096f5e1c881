"""One vector for each item, from its metadata, its popularity and the company that it keeps in visits."""

import numpy as np
from torch import Tensor

from rlrecsys.core.sequences import Sequences
from rlrecsys.data.features.topics import reduced

WIDTH, WORD_WIDTH, WINDOW = 50, 32, 5
MAX_WORDS = 5_000_000
"""Clicks that the word vectors are fitted to. Beyond this many, a sample of the visits serves."""


def item_embeddings(log: Sequences, seen: Tensor, metadata: np.ndarray) -> np.ndarray:
    """[N, at most WIDTH], from the steps marked in `seen` [S] alone.

    Each block is centred and of unit length on average. An item with no click is blank, which is zero,
    in all blocks but the first, so that its metadata alone places it.
    """
    rows = log.clicks & seen[log.row_steps]
    visits = (log.ends.cumsum(0) - log.ends.long())[log.row_steps[rows]].numpy()
    items = log.items[rows].numpy()
    counts = np.bincount(items, minlength=len(metadata))
    learned = [np.log1p(counts)[:, None], word_vectors(items, visits, len(metadata))]
    clicked = counts[:, None] > 0
    blocks = [metadata, *((block - block.sum(0) / max(1, clicked.sum())) * clicked for block in learned)]
    joined = np.concatenate([_of_unit_length(block) for block in blocks], axis=1, dtype=np.float32)
    return reduced(joined, WIDTH) if joined.shape[1] > WIDTH else joined


def word_vectors(items: np.ndarray, visits: np.ndarray, count: int) -> np.ndarray:
    """Items as words and visits as sentences: the SVD of positive pointwise mutual information.

    Skip-gram word2vec factorises the same matrix (Levy and Goldberg 2014), but by sampling.
    """
    from scipy.sparse import coo_array

    kept = visits % (1 + len(items) // MAX_WORDS) == 0
    items, visits = items[kept], visits[kept]
    pairs = coo_array((count, count), dtype=np.float32)
    for gap in range(1, WINDOW + 1):
        near = (visits[gap:] == visits[:-gap]) & (items[gap:] != items[:-gap])
        pairs += coo_array((np.ones(near.sum()), (items[gap:][near], items[:-gap][near])), pairs.shape)
    pairs = (pairs + pairs.T).tocoo()
    if not pairs.nnz:
        return np.zeros((count, 0))
    words = pairs.sum(1)
    contexts = words**0.75 / (words**0.75).sum()  # word2vec's smoothing, which keeps rare items in check
    pairs.data = np.log(pairs.data / (words[pairs.row] * contexts[pairs.col])).clip(min=0)
    vectors = reduced(pairs.tocsr(), min(WORD_WIDTH, count))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-9)


def _of_unit_length(block: np.ndarray) -> np.ndarray:
    squares = np.square(block).sum(1)
    return block / np.sqrt(squares[squares > 0].mean()) if squares.max() > 1e-12 else 0 * block
