"""What a user model predicts of logged steps that it was not fitted to, in one form for every model."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import torch
from torch import Tensor
from torch.nn.functional import pad

from rlrecsys.core.batch import Batch
from rlrecsys.core.observation import History
from rlrecsys.core.seeding import generator_for
from rlrecsys.data.dataset import Dataset, Part
from rlrecsys.models.effects.likelihood import Explanation
from rlrecsys.models.effects.log import VisitLog
from rlrecsys.models.effects.model import EffectsModel
from rlrecsys.models.user.fitting import examples
from rlrecsys.models.user.model import UserModel
from rlrecsys.models.user.replayed import Replayed, replay

BATCHES, BATCH_SIZE = 25, 4096


@dataclass
class StepPredictions(Batch):
    users: Tensor  # [n]
    steps: History  # [n, K]
    depths: Tensor  # [n] how many steps of its visit came before
    clicks: Tensor | None  # [n, K] the chance of each, where the log has impressions
    leaving: Tensor  # [n]
    leave_known: Tensor  # [n]


def explained(model: EffectsModel, dataset: Dataset, part: Part, users: Tensor) -> Iterator[Explanation]:
    """The histories up to `part` of a sample of the `users` marked [U]."""
    batches = VisitLog(dataset, part, users, model.config.memory).batches(
        BATCH_SIZE, generator_for(0, "held out")
    )
    return (Explanation(model, histories) for histories in islice(batches, BATCHES * bool(users.any())))


def replayed(
    model: UserModel, dataset: Dataset, part: Part, users: Tensor | None
) -> Iterator[tuple[StepPredictions, Replayed]]:
    generator = generator_for(0, "fidelity")
    for batch in islice(
        examples(dataset, model.config.memory, [part], users).batches(BATCH_SIZE, generator), BATCHES
    ):
        run = replay(model, batch, generator=generator)
        clicks = run.click_log_chances()[0].exp() if dataset.has_impressions else None
        leaving, depths = model.leave_logits(run.after, run.context).sigmoid(), _depths(batch.history)
        yield (
            StepPredictions(batch.users, run.steps, depths[batch.targets], clicks, leaving, run.leave_known),
            run,
        )


@torch.no_grad()
def predictions(
    model: UserModel | EffectsModel, dataset: Dataset, part: Part, users: Tensor | None = None
) -> list[StepPredictions]:
    """Of a sample of the steps in `part` of the `users` marked [U], or of all."""
    if isinstance(model, UserModel):
        return [each for each, _ in replayed(model, dataset, part, users)]
    present = dataset.sequences.step_users[dataset.parts == part].bincount(minlength=len(dataset.users)) > 0
    return [
        StepPredictions(
            run.histories.users,
            replace(run.histories.steps, context=None, times=None),
            run.after.depth - 1,
            run.expected.clicks,
            run.expected.leaving,
            run.leave_known,
        )[dataset.parts[run.histories.numbers] == part]
        for run in explained(model, dataset, part, present if users is None else present & users)
    ]


def _depths(history: History) -> Tensor:
    places = torch.arange(history.ends.shape[1])
    opens = pad((history.ends | ~history.shown.any(2))[:, :-1], (1, 0), value=True)
    return places - (places * opens).cummax(1).values
