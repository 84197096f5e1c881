"""How well the chain model predicts lists that it was not fitted to."""

import torch
from torch import Tensor

from rlrecsys.core.seeding import generator_for, seeded
from rlrecsys.data.dataset import Part
from rlrecsys.evaluation.results import Comparison
from rlrecsys.models.chain.fitting import page_rates
from rlrecsys.models.chain.log import ChainLog
from rlrecsys.models.chain.losses import chain_losses
from rlrecsys.models.chain.model import ChainModel

STEPS = 2**15
OURS, BLIND = "user model", "each page's rates"


@torch.no_grad()
def chain_fidelity(
    model: ChainModel, log: ChainLog, part: Part, users: Tensor | None = None
) -> dict[str, Comparison]:
    """Log-losses on the steps in `part` of the `users` marked, beside a model blind to items and users."""
    parts, training = log.dataset.parts, log.dataset.parts == Part.TRAIN
    steps = parts == part if users is None else (parts == part) & users[log.dataset.sequences.step_users]
    lists = next(log.batches(steps, part, STEPS, generator_for(0, "fidelity")), None)
    if lists is None:
        return {}
    scores = {}
    with seeded(0, "fidelity"):
        for name, each in {OURS: model, BLIND: page_rates(log, model.config, training)}.items():
            losses = chain_losses(each, each.items.expected(), lists, log.showings(training))
            metrics = {
                "click": losses.choice,
                "purchase": losses.purchase,
                "next page": losses.next_page,
                "leaving": losses.leaving,
            }
            scores[name] = {"log-loss": torch.stack(list(metrics.values())).sum(0), **metrics}
    title, method = "User model: what follows a list", f"{len(lists):,} lists, as they were shown."
    return {"behaviour": Comparison.of(title, "held-out", method, scores, BLIND, lists.users)}
