"""The items of highest inner product with a query, without scoring them all: an inverted file of Faiss."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import reduce
from threading import Lock
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from cachetools import LRUCache
from torch import Tensor

RECALL, DEPTH = 0.99, 160
"""So many clusters are searched as hold this share of the sample queries' best `DEPTH` items."""
OPTIMISM = 4.5
"""A cluster is ranked by its centre's score, plus so many deviations of its items' scores."""
CACHED_BYTES = 2**29
OWN_FILES, FILED_PER_QUERY = 4, 250
"""A search that skips forbidden items takes twice as long, so the busiest subsets get files of their own.

Filing so many items costs what one query saves.
"""
MOST_COPIED = 2**16
"""A narrow subset copies its vectors. `max_per` makes subsets for one request, so a copy must be quick."""

Made = TypeVar("Made")
_lock = Lock()


class SubsetCache(Generic[Made]):
    """What was made for each set of masks. It has a size in `bytes`."""

    def __init__(self) -> None:
        # The masks are held, so that their ids name nothing else.
        self._kept: LRUCache[Hashable, tuple[Made, Sequence[Tensor]]] = LRUCache(CACHED_BYTES, _bytes)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts empty, since its masks would have other ids."""
        return type(self), ()

    def get(self, make: Callable[..., Made], masks: Sequence[Tensor], *sizes: int) -> Made:
        with _lock:
            if (found := self._kept.get(key := (*map(id, masks), sizes))) is None:
                found = make(masks, *sizes), masks
                if _bytes(found) <= CACHED_BYTES:
                    self._kept[key] = found
        return found[0]


def _bytes(entry: tuple[Any, Sequence[Tensor]]) -> int:
    return entry[0].bytes + sum(mask.nbytes for mask in entry[1])


def allowed_by(masks: Sequence[Tensor], items: int) -> np.ndarray:
    return reduce(np.logical_and, [mask.numpy() for mask in masks] or [np.ones(items, bool)])


@dataclass(eq=False)
class Subset:
    """The items that all of some masks allow."""

    count: int
    scanned: np.ndarray  # how many of them lie in the first so many clusters that a query searches
    bitmap: np.ndarray | None = None
    items: np.ndarray | None = None  # of a narrow one
    vectors: np.ndarray | None = None
    queries: int = 0  # that it has answered without a file of its own

    @property
    def bytes(self) -> int:
        arrays = (self.scanned, self.bitmap, self.items, self.vectors)
        return sum(array.nbytes for array in arrays if array is not None)


class ItemIndex:
    """The same `vectors` [N, D] and sample of `queries` [Q, D] always give the same index."""

    def __init__(self, vectors: Tensor, queries: Tensor) -> None:
        import faiss  # slow to import, and small catalogues need none

        # Items are clustered by what queries can tell apart, which is seldom every direction alike.
        variances, axes = torch.linalg.eigh(queries.T @ queries / len(queries))
        scales = (variances.clamp(min=0) + 1e-3 * variances.mean() + 1e-12).sqrt()
        room = 0, 16 - vectors.shape[1] % 16  # for the optimism, and to fill the processor's registers
        self._into = torch.nn.functional.pad(axes / scales, room).numpy()
        self._vectors = points = (vectors @ torch.nn.functional.pad(axes * scales, room)).numpy()

        width, count = points.shape[1], int(len(points) ** 0.5)
        means = faiss.Kmeans(width, count, niter=8, max_points_per_centroid=64, seed=0)
        means.train(points)
        distances, clusters = (each[:, 0] for each in means.index.search(points, 1))
        sizes, centres = np.bincount(clusters, minlength=count), means.centroids.copy()
        centres[:, -1] = OPTIMISM * np.sqrt(
            np.bincount(clusters, distances, count).clip(0) / sizes.clip(1) / width
        )
        self._clusters, self._centres = clusters, faiss.IndexFlatIP(width)
        self._centres.add(centres)
        self._ranges = np.stack([points.min(0), points.max(0)])
        self._file = self._filed(np.arange(len(points)))
        self._own_files: LRUCache[Subset, Any] = LRUCache(OWN_FILES)

        asked = self._asked(queries.numpy())
        self._orders = (-asked @ centres.T).argsort(1)
        best = faiss.knn(asked, points, DEPTH, faiss.METRIC_INNER_PRODUCT)[1]
        places = np.take_along_axis(self._orders.argsort(1), clusters[best], 1)
        self._subsets: SubsetCache[Subset] = SubsetCache()
        self._budget = 0  # how many allowed items a search scores
        self._budget = self.subset(()).scanned[int(np.quantile(places, RECALL))]

    def subset(self, masks: Sequence[Tensor]) -> Subset:
        return self._subsets.get(self._subset, masks)

    def search(self, queries: np.ndarray, depth: int, within: Subset) -> np.ndarray:
        """The best `depth` items for each of `queries` [B, depth], padded with -1."""
        import faiss

        asked = self._asked(queries)
        if not within.count:
            return np.full((len(asked), depth), -1)
        if within.items is not None:
            found = faiss.knn(asked, within.vectors, depth, faiss.METRIC_INNER_PRODUCT)[1]
            return np.append(within.items, -1)[found] if depth > within.count else within.items[found]
        probes = within.scanned.searchsorted(max(self._budget * depth / DEPTH, self._budget, 2 * depth))
        own = self._file if within.bitmap is None else self._own_file(within, len(asked))
        allowed = faiss.IDSelectorBitmap(within.bitmap) if own is None else None
        options = faiss.SearchParametersIVF(nprobe=int(probes) + 1, sel=allowed)
        return (own or self._file).search(asked, depth, params=options)[1]

    def _own_file(self, subset: Subset, queries: int) -> Any:
        """It finds the same items as the whole file under the subset's bitmap."""
        assert subset.bitmap is not None
        with _lock:
            if subset not in self._own_files:
                subset.queries += queries
                if subset.queries * FILED_PER_QUERY >= subset.count:
                    items = np.flatnonzero(np.unpackbits(subset.bitmap, bitorder="little"))
                    self._own_files[subset], subset.queries = self._filed(items), 0
            return self._own_files.get(subset)

    def _filed(self, items: np.ndarray) -> Any:
        import faiss
        from faiss.contrib.ivf_tools import add_preassigned

        centres, bits = self._centres, faiss.ScalarQuantizer.QT_8bit
        file = faiss.IndexIVFScalarQuantizer(
            centres, centres.d, centres.ntotal, bits, faiss.METRIC_INNER_PRODUCT, False
        )
        file.train(self._ranges)  # 8 bits span each dimension's range
        add_preassigned(file, self._vectors[items], self._clusters[items], items)
        return file

    def _asked(self, queries: np.ndarray) -> np.ndarray:
        asked = queries @ self._into
        asked[:, -1] = np.sqrt(np.square(asked).sum(1))
        return asked

    def _subset(self, masks: Sequence[Tensor]) -> Subset:
        allowed = allowed_by(masks, len(self._clusters))
        # The fewer are allowed, the more clusters must be searched, until it is quicker to score those few.
        if len(items := np.flatnonzero(allowed)) ** 2 <= min(self._budget * len(allowed), MOST_COPIED**2):
            return Subset(len(items), items[:0], items=items, vectors=self._vectors[items])
        sizes = np.bincount(self._clusters[items], minlength=self._orders.shape[1])
        scanned = np.quantile(sizes[self._orders].cumsum(1), 0.1, 0)
        return Subset(len(items), scanned, np.packbits(allowed, bitorder="little") if masks else None)
