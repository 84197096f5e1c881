"""What the worlds have in common whose users are played by a fitted model."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

import torch
from torch import Tensor

from rlrecsys.core.batch import Batch
from rlrecsys.core.observation import NO_ITEM, History, Observation
from rlrecsys.core.policy import without
from rlrecsys.envs.world import Response, World
from rlrecsys.models.protocol import BehaviourModel

if TYPE_CHECKING:
    from rlrecsys.data.dataset import Dataset

Model = TypeVar("Model", bound=BehaviourModel)


@dataclass
class InitialStates(Batch):
    """The decision points at which logged visits began."""

    history: History
    context: Tensor  # [B, F]
    mask: Tensor  # [B, C] bool

    @classmethod
    def at(cls, dataset: "Dataset", steps: Tensor, memory: int, items: int) -> Self:
        seen = dataset.observation_at(steps, memory, items)
        assert seen.history is not None
        return cls(seen.history, seen.context, seen.mask)


@dataclass
class Visitor(Batch):
    initial: Tensor  # [B] long: which initial state
    belief: Any  # the model's
    context: Tensor  # [B, F]
    mask: Tensor  # [B, C] bool


class LearnedWorld(World[Visitor], Generic[Model]):
    """Visits begin as logged ones did, and go on as `model` predicts. A subclass brings `step`.

    Candidates: those of the initial state, less what is consumed since unless `repeats`.
    Observation: the logged context. What else a policy knows, it takes from the history.
    """

    def __init__(self, model: Model, initial_states: InitialStates, horizon: int, repeats: bool) -> None:
        super().__init__()
        self.model, self.initial_states, self.horizon, self.repeats = model, initial_states, horizon, repeats
        self.eval()
        self.first_beliefs = model.follow(initial_states.history, initial_states.context)

    def start(self, users: int, generator: torch.Generator) -> Visitor:
        logged = self.initial_states
        initial = torch.randint(len(logged), (users,), generator=generator, device=self.device)
        return Visitor(initial, self.first_beliefs[initial], logged.context[initial], logged.mask[initial])

    def initial_history(self, state: Visitor) -> History:
        return self.initial_states.history[state.initial]

    def observe(self, state: Visitor) -> Observation:
        return Observation(state.mask, state.context)

    def moved_on(self, state: Visitor, belief: Batch, response: Response) -> Visitor:
        consumed = response.items.where(response.clicks, NO_ITEM)
        mask = state.mask if self.repeats else without(state.mask, consumed)
        return replace(state, belief=belief, mask=mask)
