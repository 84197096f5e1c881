"""The fitting loop of every model that is fitted without RLlib."""

import copy
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from rlrecsys.core.errors import TrainingError
from rlrecsys.core.parallel import Replicas, agreed, workers

REPORTS = 20


@dataclass
class EarlyStopping:
    """Keeps the weights of `model` that have the lowest validation `loss`, taken `every` so many updates.

    With a `patience`, a loss that is not `tolerance` below the best is a stall. Each stall halves the
    learning rate, and one more than `patience` ends the fit. Call `check` first to count the start in.
    """

    model: nn.Module
    loss: Callable[[], float]
    every: int
    patience: int | None = None
    tolerance: float = 0
    best: float = math.inf
    stalls: int = 0
    weights: dict[str, Tensor] | None = None

    @torch.no_grad()
    def check(self) -> None:
        training = self.model.training
        self.model.eval()
        loss = agreed(self.loss())
        self.model.train(training)
        self.stalls += self.patience is not None and loss > self.best - self.tolerance
        if loss < self.best:
            self.best, self.weights = loss, copy.deepcopy(self.model.state_dict())

    @property
    def spent(self) -> float:
        """The share of the stalls that end the fit."""
        return self.stalls / (1 + (self.patience or 0))


def minimise(
    optimisers: Sequence[torch.optim.Optimizer],
    loss: Callable[[], Tensor],
    updates: int,
    schedule: Callable[[int], float],
    stopping: EarlyStopping | None = None,
    report: Callable[[float, str], None] = lambda done, note: None,
    before_step: Callable[[], object] = lambda: None,
    setting: str = "agent.lr",
) -> None:
    """Step the `optimisers` down the `loss` of one batch after another.

    `schedule` scales their rates by the updates done, and `before_step` may clip or mask the gradients.
    `setting` names the learning rate, for the user whose loss diverges.
    Among data-parallel workers, each step follows the mean of their gradients.
    """
    groups = [group for optimiser in optimisers for group in optimiser.param_groups]
    rates, every = [group["lr"] for group in groups], stopping.every if stopping else -(-updates // REPORTS)
    replicas = Replicas([each for group in groups for each in group["params"]]) if workers() > 1 else None
    for done in range(updates):
        share = min(schedule(done), 0.5**stopping.stalls) if stopping else schedule(done)
        for group, rate in zip(groups, rates, strict=True):
            group["lr"] = share * rate
        (value := loss()).backward()
        if not (value := replicas.average(value) if replicas else value).isfinite():
            raise TrainingError(f"the model's loss is not finite. Try a lower --set {setting}.")
        before_step()
        for optimiser in optimisers:
            optimiser.step()
            optimiser.zero_grad()
        if (updates - done - 1) % every:
            continue
        if stopping is None:
            report((done + 1) / updates, f"loss {value.item():.3f}")
            continue
        stopping.check()
        report(max((done + 1) / updates, stopping.spent), f"validation loss {stopping.best:.4f}")
        if stopping.spent == 1:
            break
    if stopping and stopping.weights:
        stopping.model.load_state_dict(stopping.weights)


def descend(
    parameters: Iterable[nn.Parameter],
    loss: Callable[[], Tensor],
    updates: int,
    lr: float,
    decay: float = 0,
    warm_up: int = 1,
    stopping: EarlyStopping | None = None,
    report: Callable[[float, str], None] = lambda done, note: None,
) -> None:
    """`minimise` by AdamW, at a rate that rises over `warm_up` updates and falls to zero."""
    optimiser = torch.optim.AdamW(parameters, lr, weight_decay=decay, fused=True)
    optimiser.zero_grad()
    minimise(
        [optimiser],
        loss,
        updates,
        lambda done: min((done + 1) / warm_up, 1 - done / updates),
        stopping,
        report,
    )
