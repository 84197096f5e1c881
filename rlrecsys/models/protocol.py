"""What learned worlds and shipped policies ask of any model of users, whether of slates or of chains."""

from typing import Any, Protocol

from torch import Tensor

from rlrecsys.core.batch import Batch
from rlrecsys.core.observation import History, Observation


class BehaviourModel(Protocol):
    def follow(self, history: History, context: Tensor) -> Batch:
        """The belief: all that the model concludes from each history, for users who ask in `context`."""


class CandidateGenerator(Protocol):
    """The retrieval stage of a `BehaviourModel`."""

    size: int

    @property
    def item_features(self) -> Tensor:
        """What an agent is told of each item [N, D]."""

    def __call__(self, model: Any, belief: Any, observation: Observation) -> Observation:
        """An agent's view: the short list and its features, from an observation of the whole catalogue."""
