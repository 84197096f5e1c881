"""What a click on an item usually brings, measured on a fitted user model: reward now, and a longer visit."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from rlrecsys.core.observation import History
from rlrecsys.core.seeding import at_most
from rlrecsys.models.user.model import Belief, UserModel

if TYPE_CHECKING:
    from rlrecsys.data.dataset import Dataset

DECISION_POINTS, ITEMS = 32, 512
"""Each of so many items is tried at each of so many logged decision points."""
LATER_CLICKS = 4
"""An item may tell on the visit only a few steps later."""


@torch.no_grad()
def fit_effect_maps(model: UserModel, dataset: "Dataset", steps: Tensor, generator: torch.Generator) -> None:
    """Set `model.effect_maps` from the decision points and the items of `steps` [S] bool."""
    log = dataset.sequences
    seen = dataset.observation_at(
        at_most(steps.nonzero()[:, 0], DECISION_POINTS, generator), model.config.memory, 1
    )
    assert seen.history is not None
    belief = model.follow(seen.history, seen.context)

    items = at_most(log.items[steps[log.row_steps]].unique(), ITEMS, generator)
    staying = _staying_after(model, belief, seen.context, items, generator)
    effects = (staying - staying.mean()) / (staying.std(correction=0) + 1e-6)
    # A linear map reaches the items that were not tried, and those added later.
    vectors = model.vectors[items]
    centre = vectors.mean(0)
    slopes = torch.linalg.lstsq(vectors - centre, effects[:, None], rcond=0.01, driver="gelsd").solution[:, 0]
    model.effect_maps[1] = torch.cat([slopes, -(centre @ slopes)[None]])

    model.effect_maps[0] = 0
    if model.value is not None:
        usual = model.value(belief.state, seen.context)
        model.effect_maps[0] = torch.cat([usual.query, usual.offset], 1).mean(0)
    model.effect_maps[0, -1] += 1


def _staying_after(
    model: UserModel, belief: Belief, context: Tensor, items: Tensor, generator: torch.Generator
) -> Tensor:
    """The mean log-odds of staying after a click on each of `items`, and after some clicks on others."""
    others = items[torch.randint(len(items), (len(context), LATER_CLICKS), generator=generator)]
    totals = torch.zeros(len(items))
    for point in torch.arange(len(context))[:, None].expand(-1, len(items)):
        clicked = torch.cat([items[:, None], others[point]], 1)[..., None]
        clicks = torch.ones_like(clicked, dtype=torch.bool)
        steps = History(clicked, clicks, clicks.float(), 0 * clicked, ends=~clicks[..., 0])
        after, _ = model.tracker(steps, model.vectors, belief.state[point], belief.carry[point])
        each_step = after.map(lambda tensor: tensor.flatten(0, 1))
        leaving = model.leave_logits(each_step, context[point].repeat_interleave(1 + LATER_CLICKS, 0))
        totals -= leaving.view(len(items), -1).mean(1)
    return totals / len(context)
