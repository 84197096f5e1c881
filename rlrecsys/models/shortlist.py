"""Retrieval: the view that an agent gets of a user model, in training and in serving alike."""

import torch
from torch import Tensor

from rlrecsys.core.observation import Observation
from rlrecsys.core.policy import top_slates
from rlrecsys.models.state import UserState
from rlrecsys.models.user_model import UserModel


def shortlist(model: UserModel, state: UserState, observation: Observation, size: int) -> Observation:
    """The `size` items likeliest to be clicked, best first, with what the model knows of them."""
    scores = model.catalogue_scores(state, observation.context, observation.mask)
    retrieved = top_slates(scores, observation.mask, size)
    items, found = retrieved.choices.clamp(min=0), retrieved.propensities > 0
    chances = retrieved.scores.sigmoid()
    values = model.click_values(state, observation.context, items)
    likeness = _likeness(state, model.vectors[items])
    behind_best = retrieved.scores - retrieved.scores[:, :1]
    return Observation(
        mask=found,
        context=torch.cat(
            [state.summary, state.clicked[:, 0], state.opens_visit[:, None], observation.context], 1
        ),
        candidates=items,
        candidate_features=torch.cat(
            [torch.stack([behind_best.clamp(min=-8), chances, values], 2), likeness], 2
        ),
        click_chances=chances,
        click_values=values,
    )


def _likeness(state: UserState, vectors: Tensor) -> Tensor:
    """How much each candidate resembles what was clicked lately, and over the long run [B, C, 2]."""
    return vectors @ state.clicked.transpose(1, 2)
