"""What lists leave behind in a user: traces that fade at learned rates, in a visit and between visits."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, pad

from rlrecsys.core.batch import Batch
from rlrecsys.core.observation import NO_ITEM, History
from rlrecsys.models.effects.items import FIRST_SHOWN, LEAVING
from rlrecsys.models.user.satiation import GROUPS, LAGS, Grouping

RECENT = 20
FADING = [[0.6, 0.97, 0.7, 0.7, 0.97, 0.85, 0.2], [0.2, 0.9, 0.2, 0.2, 0.2, 0.5, 0.1]]
"""At first, the share that outlasts a step and the end of a visit: for two traces of clicks and one of skips,
then for what bears on leaving, on returning and on engagement, and for what showing adds to leaving."""
CARRIED_FADING = [3, 4, 5, 6, 4, 5, 3, 4]
"""Which of those shares each of the items' six effects has, and each of the two counts of clicks."""
CARRIED = len(CARRIED_FADING)


@dataclass
class Traces(Batch):
    sums: Tensor  # [B, 3 D + CARRIED] of taste vectors three times, of effects, and of clicks twice
    recent: Tensor  # [B, R] the latest clicks, newest first
    group_clicks: Tensor  # [B, L, G] in each of the visit's last steps
    depth: Tensor  # [B] long: the steps of this visit so far
    visits: Tensor  # [B] long: those that have ended

    @property
    def tastes(self) -> Tensor:
        """[B, 3, D], of bounded length, since a policy may make visits far longer than the logged ones."""
        sums = self.sums[:, :-CARRIED].unflatten(1, (3, -1))
        return sums * (1 + sums.square().mean(2, keepdim=True) / 2).rsqrt()

    @property
    def effects(self) -> Tensor:
        """What is left of the items' effects [B, 6], in the order of their rows."""
        return self.sums[:, -CARRIED:-2]

    @property
    def clicks(self) -> Tensor:
        """[B, 2], faded like the effects on leaving, and like those on returning."""
        return self.sums[:, -2:]


class TraceKeeper(nn.Module):
    """`rows` are always the items', as `ItemPosterior` lays them out."""

    columns: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.fading = nn.Parameter(torch.tensor(FADING).logit())
        self.grouping = Grouping(width)
        columns = torch.cat([torch.arange(3).repeat_interleave(width), torch.tensor(CARRIED_FADING)])
        self.register_buffer("columns", columns, persistent=False)

    def blank(self, users: int) -> Traces:
        sums, counts = self.fading.new_zeros((users, len(self.columns))), self.columns.new_zeros(users)
        recent = counts.new_full((users, RECENT), NO_ITEM)
        return Traces(sums, recent, sums.new_zeros((users, LAGS, GROUPS)), counts, counts)

    def stepped(self, traces: Traces, step: History, rows: Tensor) -> Traces:
        """After one more step [B, K] of the same visit."""
        imprints, groups = self._imprints(step, rows)
        queue = torch.cat([step.items.where(step.clicks, NO_ITEM).flip(1), traces.recent], 1)
        return Traces(
            torch.addcmul(imprints, self.kept[0], traces.sums),
            queue.gather(1, (queue == NO_ITEM).char().argsort(dim=1, stable=True)[:, :RECENT]),
            torch.cat([traces.group_clicks[:, 1:], groups[:, None]], 1),
            traces.depth + 1,
            traces.visits,
        )

    def ended(self, traces: Traces, ends: Tensor) -> Traces:
        """At the start of the next visit, where `ends` [B] says that this one is over."""
        return replace(
            traces,
            sums=traces.sums * self.kept[1].where(ends[:, None], 1),
            group_clicks=traces.group_clicks * ~ends[:, None, None],
            depth=traces.depth * ~ends,
            visits=traces.visits + ends,
        )

    def along(self, steps: History, firsts: Tensor, rows: Tensor) -> tuple[Traces, Traces]:
        """Before and after each of `steps` [n, K], which are whole histories that begin at `firsts` [n].

        It is what `stepped` and `ended` would give, without a loop over the steps.
        """
        numbers, opens = torch.arange(len(steps), device=firsts.device), firsts | steps.ends.roll(1)
        first, opening = ((numbers * flags).cummax(0).values for flags in (firsts, opens))
        imprints, groups = self._imprints(steps, rows)
        sums = _summed(self.kept, imprints, firsts, steps.ends)

        counts = steps.clicks.sum(1)
        made = counts.cumsum(0)
        places = made[:, None] - torch.arange(RECENT, device=made.device)
        clicked = pad(steps.items[steps.clicks], (1, 0), value=NO_ITEM)
        recent = clicked[places * (places > (made - counts)[first, None])]
        lags = numbers[:, None] + torch.arange(1 - LAGS, 1, device=made.device)
        lately = (
            pad(groups, (0, 0, LAGS - 1, 0)).unfold(0, LAGS, 1).mT * (lags >= opening[:, None])[..., None]
        )
        visits = opens.cumsum(0)
        after = Traces(sums, recent, lately, numbers - opening + 1, visits - visits[first])

        before = self.ended(after.map(lambda tensor: tensor.roll(1, 0)), opens)
        starts = firsts.nonzero()[:, 0]
        return before.with_rows(starts, self.blank(len(starts))), after

    def faded(self, effects: Tensor, firsts: Tensor, ends: Tensor) -> Tensor:
        """Running sums of any `effects` [n, 6], which fade as the items' do."""
        return _summed(self.kept[:, -CARRIED:-2], effects, firsts, ends)

    @property
    def kept(self) -> Tensor:
        """The share of each sum that outlasts a step, and the end of a visit [2, E]."""
        return self.fading.sigmoid().index_select(1, self.columns)

    def _imprints(self, steps: History, rows: Tensor) -> tuple[Tensor, Tensor]:
        clicked = rows.index_select(0, steps.items[steps.clicks])[:, LEAVING:]
        each = torch.cat([pad(clicked, (1, 0), value=1), self.grouping.groups(clicked[:, 6:])], 1)
        sums = each.new_zeros((len(steps), each.shape[1])).index_add(0, steps.clicks.nonzero()[:, 0], each)
        count, effects, _, tastes, groups = sums.tensor_split([1, 4, 7, -GROUPS], 1)
        skips = (steps.listed & ~steps.clicks) / steps.listed.sum(1, keepdim=True).clamp(min=1)
        listed = embedding(steps.items.clamp(min=0), rows[:, FIRST_SHOWN:])
        by_showing, by_skips = (torch.stack([steps.listed, skips], 1) @ listed).unbind(1)
        return torch.cat(
            [tastes, tastes, by_skips[:, 3:], effects, by_showing[:, :3], count, count], 1
        ), groups


def _summed(shares: Tensor, added: Tensor, firsts: Tensor, ends: Tensor) -> Tensor:
    """x_t = kept_t x_{t-1} + added_t along each history, by doubling (Hillis and Steele 1986).

    `shares` [2, E] outlast a step, and the end of a visit.
    """
    kept, shift = shares[0] * shares[1].where(ends.roll(1)[:, None], 1) * ~firsts[:, None], 1
    while kept.any():
        added = torch.addcmul(added, kept, added.roll(shift, 0))
        kept = (kept * kept.roll(shift, 0)).hardshrink(1e-6)  # denormal numbers are very slow
        shift *= 2
    return added
