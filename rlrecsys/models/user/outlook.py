"""What a click on an item usually brings, measured on a fitted user model: reward now, and a longer visit."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from rlrecsys.core.observation import History
from rlrecsys.core.seeding import at_most
from rlrecsys.models.user.model import Belief, UserModel

if TYPE_CHECKING:
    from rlrecsys.data.dataset import Dataset

MOMENTS, ITEMS = 32, 512
"""Each of so many items is tried at each of so many logged moments."""
LATER_CLICKS = 4
"""An item may tell on the visit only a few steps later."""


@torch.no_grad()
def find_outlook(model: UserModel, dataset: "Dataset", steps: Tensor, generator: torch.Generator) -> None:
    """Set `model.outlook` from the moments and the items of `steps` [S] bool."""
    log = dataset.sequences
    seen = dataset.observation_at(at_most(steps.nonzero()[:, 0], MOMENTS, generator), model.config.memory, 1)
    assert seen.history is not None
    belief = model.follow(seen.history, seen.context)

    items = at_most(log.items[steps[log.row_steps]].unique(), ITEMS, generator)
    staying = _staying_after(model, belief, seen.context, items, generator)
    promises = (staying - staying.mean()) / (staying.std(correction=0) + 1e-6)
    # A linear map reaches the items that were not tried, and those added later.
    vectors = model.vectors[items]
    centre = vectors.mean(0)
    slopes = torch.linalg.lstsq(vectors - centre, promises[:, None], rcond=0.01, driver="gelsd").solution[
        :, 0
    ]
    model.outlook[1] = torch.cat([slopes, -(centre @ slopes)[None]])

    model.outlook[0] = 0
    if model.value is not None:
        usual = model.value(belief.state, seen.context)
        model.outlook[0] = torch.cat([usual.query, usual.offset], 1).mean(0)
    model.outlook[0, -1] += 1


def _staying_after(
    model: UserModel, belief: Belief, context: Tensor, items: Tensor, generator: torch.Generator
) -> Tensor:
    """The mean log-odds of staying after a click on each of `items`, and after some clicks on others."""
    others = items[torch.randint(len(items), (len(context), LATER_CLICKS), generator=generator)]
    totals = torch.zeros(len(items))
    for moment in torch.arange(len(context))[:, None].expand(-1, len(items)):
        clicked = torch.cat([items[:, None], others[moment]], 1)[..., None]
        clicks = torch.ones_like(clicked, dtype=torch.bool)
        steps = History(clicked, clicks, clicks.float(), 0 * clicked, ends=~clicks[..., 0])
        after, _ = model.tracker(steps, model.vectors, belief.state[moment], belief.carry[moment])
        each_step = after.map(lambda tensor: tensor.flatten(0, 1))
        leaving = model.leave_logits(each_step, context[moment].repeat_interleave(1 + LATER_CLICKS, 0))
        totals -= leaving.view(len(items), -1).mean(1)
    return totals / len(context)
