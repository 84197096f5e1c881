"""Having had too much of one category, without being told the categories."""

import warnings

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

GROUPS, LAGS, SIGNALS = 16, 8, 8
SHARPNESS = 12
CLUSTERED_ITEMS = 5000


class Grouping(nn.Module):
    """Sorts items into soft groups by their vectors."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.sorter = nn.Linear(width, GROUPS)

    def groups(self, vectors: Tensor) -> Tensor:
        """Each item's share in each group [..., G]."""
        return (SHARPNESS * self.sorter(normalize(vectors, dim=-1, eps=1e-3))).clamp(-20, 20).softmax(-1)

    @torch.no_grad()
    def cluster(self, vectors: Tensor) -> None:
        """Start the groups from k-means. From a random start, one group tends to swallow all the items."""
        from sklearn.cluster import KMeans  # slow to import, and serving never needs it

        points = normalize(vectors[:CLUSTERED_ITEMS]).repeat(-(-GROUPS // len(vectors)), 1)
        with warnings.catch_warnings(action="ignore"):  # a catalogue may have fewer items than groups
            centres = torch.from_numpy(
                KMeans(GROUPS, n_init=3, random_state=0).fit(points.cpu().numpy()).cluster_centers_
            )
        closeness = -centres.square().sum(1) / 2
        self.sorter.weight.copy_(centres - centres.mean(0))
        self.sorter.bias.copy_(closeness - closeness.mean())


class Satiation(Grouping):
    """Watches each group's latest clicks with the same filters.

    A recurrent net could learn this too, but separately for every group, and so from far more data.
    """

    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.watcher = nn.Linear(LAGS, SIGNALS)
        with torch.no_grad():  # each signal starts as a count over a window of its own
            self.watcher.weight.copy_(torch.ones(SIGNALS, LAGS).tril().flip(1) / 2)

    def forward(self, clicks: Tensor, earlier: Tensor) -> tuple[Tensor, Tensor]:
        """From clicks by group [B, T, G]: any group's strongest signals [B, T, S], and the new `earlier`."""
        padded = torch.cat([earlier[:, 1:], clicks], 1)
        return self.watcher(padded.unfold(1, LAGS, 1)).max(2).values, padded[:, -LAGS:]
