"""How much of what an agent expects of an item comes now, and how much later."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from rlrecsys.agents.agent import Agent
from rlrecsys.core.observation import NO_ITEM, Observation
from rlrecsys.core.policy import without
from rlrecsys.envs.world import Response
from rlrecsys.models.protocol import CandidateGenerator


def now_and_later(
    agent: Agent,
    model: Any,
    retriever: Any,
    observation: Observation,
    items: Tensor,
    scores: Callable[[Any, Observation], Tensor],
) -> Tensor | None:
    """P(click) × the click's reward, and P(click) × what it adds to the rest of the visit [B, K, 2].

    Both are in the objective's units, and NaN for an item that the agent did not rank.
    """
    assert observation.history is not None
    belief = model.follow(observation.history, observation.context)
    seen = retriever(model, belief, observation, scores(belief, observation))
    assert seen.click_chances is not None
    assert seen.click_values is not None
    slate = items[:, : agent.layout.slate_size]
    listed, choices = ((slate[..., None] == seen.candidate_items[:, None]) & seen.mask[:, None]).max(2)
    later = agent.later_values(seen, choices.where(listed, NO_ITEM))
    if later is None:
        later = _looking_ahead(agent, model, retriever, belief, observation, slate)
    if later is None:
        return None
    per_click = torch.stack([seen.click_values.gather(1, choices), later], 2) * model.shape.reward_scale
    expected = (seen.click_chances.gather(1, choices)[..., None] * per_click).where(
        listed[..., None], torch.nan
    )
    return pad(expected, (0, 0, 0, items.shape[1] - slate.shape[1]), value=torch.nan)


def _looking_ahead(
    agent: Agent,
    model: Any,
    retriever: CandidateGenerator,
    belief: Any,
    observation: Observation,
    slate: Tensor,
) -> Tensor | None:
    """γ P(stay) V(s′) after a click on each slot, less the same after no click [B, K]."""
    slots, context = torch.arange(slate.shape[1]), observation.context
    futures = []
    for clicked in range(-1, len(slots)):
        clicks = (slots == clicked) & (slate != NO_ITEM)
        step = Response.observed(slate, clicks, clicks.float(), left=torch.zeros_like(clicks[:, 0]))
        after, stay = model.answered(belief, observation, step.as_history())
        rest = Observation(without(observation.mask, slate.where(clicks, NO_ITEM)), context)
        if (values := agent.state_values(retriever(model, after, rest))) is None:
            return None
        futures.append(stay * values)
    return agent.config.gamma * (torch.stack(futures[1:], 1) - futures[0][:, None])
