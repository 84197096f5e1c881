"""What must be modelled in order not to be mistaken for an item's effect, and is of no use in serving."""

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, embedding_bag, logsigmoid, pad

from rlrecsys.core.observation import NO_ITEM, History

DAY = 86_400
HOURS, WEEKDAYS, PERIODS = 24, 7, 128


class Calendar(nn.Module):
    """What the hour, the weekday and the period add to each outcome. A long log has periods of days.

    Each adds nothing on average over the log, since a simulator leaves them out. Periods that come after the
    log are like its last quarter.
    """

    span: Tensor
    centring: Tensor
    """What turns the table's rows into those effects [rows, rows]."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.table = nn.Parameter(torch.zeros(HOURS + WEEKDAYS + PERIODS, size))
        self.register_buffer("span", torch.tensor([0, 1], dtype=torch.double))
        self.register_buffer("centring", torch.eye(len(self.table)))

    def cover(self, times: Tensor) -> None:
        first = times.min() // DAY
        self.span = torch.stack([first, (times.max() // DAY - first) // (PERIODS - 1) + 1])
        cells, rows = self.cells(times), len(self.table)
        shares = torch.stack([each.bincount(minlength=rows) for each in cells.T]) / len(times)
        self.centring = torch.eye(rows) - shares.sign().T @ shares
        latest = cells[:, 2].sort().values[-len(times) // 4 :]
        self.centring[latest[-1] + 1 :] = latest.bincount(minlength=rows) / len(latest) @ self.centring
        self.table.data.zero_()

    def cells(self, times: Tensor) -> Tensor:
        """The rows of the table that hold at `times` [n, 3]."""
        days = times // DAY
        periods = ((days - self.span[0]) // self.span[1]).clamp(0, PERIODS - 1)
        cells = times % DAY // 3600, HOURS + days % WEEKDAYS, HOURS + WEEKDAYS + periods
        return torch.stack(cells, 1).long()

    def forward(self, times: Tensor) -> Tensor:
        return embedding(self.cells(times), self.centring @ self.table).sum(1) / 4


class LoggingPolicy(nn.Module):
    """The site may know what the log does not, and show each user what suits them.

    Ignoring that makes every item look suitable for everyone, so the lists count as evidence of the class.
    Each is set against what others were shown at that moment, as in a matched case-control study, so that
    popularity, stock and campaigns cancel. A list is either aimed at its user or like anyone's.
    """

    ruled: Tensor
    """The items [N] that are shown by a prerequisite, which says nothing of anyone's taste."""

    def __init__(self, items: int, context_size: int, width: int) -> None:
        super().__init__()
        self.register_buffer("ruled", torch.zeros(items, dtype=torch.bool))
        self.by_context = nn.Parameter(torch.zeros(context_size, width))
        self.gates = nn.Parameter(pad(torch.tensor([[0.5], [0.0], [0.0]]), (0, width)))
        self.aim = nn.Parameter(torch.full((2,), 0.5))

    def forward(
        self,
        lists: History,
        controls: Tensor,
        traces: Tensor,
        context: Tensor,
        tastes: Tensor,
        vectors: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """Each list's log-likelihood ratio for each class [n, Z], if the user then looks at it and if not.

        `controls` [n, M] are others' items, `traces` [n, 2, D] the user's, and `tastes` [Z, D] the classes'.
        """
        gates, vectors = (self.gates[:, :1] + self.gates[:, 1:]) / 4, vectors * ~self.ruled[:, None]
        query = ((traces * gates[1:]).sum(1) + context @ self.by_context) / 4
        # Against the mean over classes, since that is how the controls were drawn.
        scores = (vectors @ (tastes * gates[0]).T).log_softmax(1).clamp(min=-30)
        pool = torch.cat([lists.items, controls], 1)
        present, pool, size = pool != NO_ITEM, pool.clamp(min=0), lists.items.shape[1]
        tilts = (embedding(pool, vectors) @ query[..., None])[..., 0].clamp(-15, 15)
        weights = tilts.exp() * present / present.sum(1, keepdim=True)
        norms = embedding_bag(pool, scores.exp(), per_sample_weights=weights, mode="sum").log()
        own = embedding_bag(pool[:, :size], scores, per_sample_weights=lists.shown.to(scores), mode="sum")
        aimed = (
            own
            + (tilts[:, :size] * lists.shown).sum(1, keepdim=True)
            - lists.shown.sum(1, keepdim=True) * norms
        )
        looking, away = ((logsigmoid(aim) + aimed).logaddexp(logsigmoid(-aim)) for aim in 4 * self.aim)
        return looking, away
