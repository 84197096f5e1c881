"""Which past items drove a recommendation: ask the policy again without each, and see what falls.

Only the history changes. The mask stays, so an item that is left out still counts as consumed.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from rlrecsys.agents.shipped import ShippedPolicy
from rlrecsys.core.batch import Batch
from rlrecsys.core.observation import NO_ITEM, History, Observation
from rlrecsys.core.policy import top_slates, without
from rlrecsys.recommenders.histories import latest_items

SUSPECTS = 100
"""The latest this many different consumed items are tried, which bounds the cost."""
RIVALS = 20
"""The next best items are scored too, since a score may mean nothing but a place among others."""
MAX_ROWS, MAX_CELLS = 512, 2**22
ROUNDING = 1e-4


@dataclass
class Drivers(Batch):
    items: Tensor  # [B, K, R] long, strongest first and padded with NO_ITEM
    shares: Tensor  # [B, K, R] float: of the sum of the falls that any past item caused


def drivers(policy: ShippedPolicy, observation: Observation, items: Tensor, count: int) -> Drivers:
    """For each of `items` [B, K], the `count` past items without which it falls furthest."""
    assert observation.history is not None
    suspects = latest_items(observation.history, SUSPECTS)
    rest = replace(observation, mask=without(observation.mask, items))
    rivals = policy.act(rest, min(RIVALS, rest.mask.shape[1]), torch.Generator()).choices
    # Two trials leave nothing out. A policy that samples answers them differently, which shows its noise.
    trials = pad(suspects, (2, 0), value=NO_ITEM)
    tried = pad(suspects != NO_ITEM, (2, 0), value=True)
    standings = _standings(policy, observation, torch.cat([items, rivals], 1), trials, tried)
    standings = standings[:, : items.shape[1]] * (items != NO_ITEM)[..., None]
    intact, again = standings[..., :1], standings[..., 1:2]
    noise = 3 * (intact - again).abs().amax(1, keepdim=True) + ROUNDING * intact.abs()
    falls = intact - standings[..., 2:]
    falls *= (falls > noise) & (suspects != NO_ITEM)[:, None]
    shares = (falls / falls.sum(2, keepdim=True).clamp(min=1e-30)).flatten(0, 1)
    best = top_slates(shares, shares > 0, count).map(lambda tensor: tensor.unflatten(0, items.shape))
    named = suspects[:, None].expand_as(falls).gather(2, best.choices.clamp(min=0))
    return Drivers(named.where(best.choices != NO_ITEM, NO_ITEM), best.scores)


def left_out(history: History, items: Tensor) -> History:
    """As if `items` [B, R] had never been consumed. A step that held nothing else goes altogether."""
    kept = history.shown & ~(history.clicks & (history.items[..., None] == items[:, None, None]).any(3))
    present = kept.any(2)
    order = present.argsort(dim=1, stable=True)
    visits = pad(history.ends.cumsum(1), (1, 0))  # before each step, and now
    visits = torch.cat([visits.gather(1, order), visits[:, -1:]], 1)
    others = {name: getattr(history, name) * kept for name in ("clicks", "rewards", "positions")}
    thinned = replace(history, items=history.items.where(kept, NO_ITEM), ends=present, **others)
    closed = thinned[torch.arange(len(order))[:, None], order]
    return replace(closed, ends=closed.ends & (visits.diff() > 0))


def _standings(
    policy: ShippedPolicy, observation: Observation, items: Tensor, trials: Tensor, tried: Tensor
) -> Tensor:
    """Of `items` [B, P] without each of `trials` [B, J] that is `tried`, as [B, P, J]."""
    assert observation.history is not None
    standings = torch.zeros((*trials.shape, items.shape[1]))
    cells = max(observation.mask.shape[1], 32 * observation.history.items[0].numel(), items.shape[1] ** 2)
    for pairs in tried.nonzero().split(max(1, min(MAX_ROWS, MAX_CELLS // cells))):
        rows, columns = pairs.unbind(1)
        trial = observation[rows]
        assert trial.history is not None
        trial.history = left_out(trial.history, trials[rows, columns, None])
        standings[rows, columns] = policy.standings(trial, items[rows])
    return standings.mT
