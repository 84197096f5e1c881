"""Logged steps as transitions, for methods that learn straight from a log."""

import torch
from scipy.signal import lfilter
from torch import Tensor
from torch.nn.functional import pad

from rlrecsys.agents.agent import Transitions
from rlrecsys.core.observation import NO_ITEM, Slates
from rlrecsys.core.seeding import at_most, generator_for
from rlrecsys.data.dataset import Dataset, Part
from rlrecsys.envs.learned.shortlisted import ShortlistWorld
from rlrecsys.envs.world import Response

MOST_STEPS = 60_000


@torch.no_grad()
def logged_transitions(dataset: Dataset, steps: Tensor, view: ShortlistWorld, gamma: float) -> Transitions:
    """A sample of `steps` [S] bool, seen as `view` shows users to an agent, with their visits' returns.

    A logged item that the short list lacks becomes an unfilled slot, as the agent could never show it.
    """
    sequences = dataset.sequences
    visit_ends = sequences.ends.nonzero()[:, 0].repeat_interleave(sequences.visit_lengths)
    usable = (steps & dataset.leave_known(Part.TRAIN)[visit_ends]).nonzero()[:, 0]
    usable = usable if len(usable) else steps.nonzero()[:, 0]
    sample = at_most(usable, MOST_STEPS, generator_for(0, "logged"))
    returns = _returns(dataset, visit_ends, gamma) / view.reward_scale
    column = next((name for name in ("conditional_propensity", "propensity") if name in dataset.table), None)
    propensities = dataset.table[column].fill_null(0).to_torch().float() if column else 0 * sequences.rewards
    depths = sample - sequences.step_offsets[sequences.step_users[sample]]
    chunks = sample[depths.argsort()].split(1024)
    return Transitions.concatenate(
        [_transitions(dataset, view, chunk, returns, propensities) for chunk in chunks]
    )


def _returns(dataset: Dataset, visit_ends: Tensor, gamma: float) -> Tensor:
    """Discounted rewards to the end of each visit: those to the end of the log, less the later visits'."""
    rewards = dataset.sequences.row_steps.bincount(dataset.sequences.rewards.double())
    to_the_end = pad(torch.from_numpy(lfilter([1], [1, -gamma], rewards.flip(0).numpy())).flip(0), (0, 1))
    remaining = visit_ends + 1 - torch.arange(len(rewards))
    return (to_the_end[:-1] - gamma ** remaining.double() * to_the_end[visit_ends + 1]).float()


def _transitions(
    dataset: Dataset, view: ShortlistWorld, steps: Tensor, returns: Tensor, propensities: Tensor
) -> Transitions:
    sequences, model = dataset.sequences, view.model
    before = dataset.observation_at(steps, model.config.memory, len(view.item_features))
    assert before.history is not None
    seen = view.retriever(model, model.follow(before.history, before.context), before)

    rows = sequences.row_offsets[steps, None] + torch.arange(view.slate_size)
    shown = rows < sequences.row_offsets[steps + 1, None]
    rows = rows * shown
    matches = (sequences.items[rows][..., None] == seen.candidate_items[:, None]) & seen.mask[:, None]
    choices = matches.byte().argmax(2).where(shown & matches.any(2), NO_ITEM)
    slates = Slates(choices, torch.zeros(choices.shape), propensities[rows])
    ends = sequences.ends[steps]
    response = Response.observed(
        sequences.items[rows], sequences.clicks[rows] & shown, sequences.rewards[rows] * shown, ends
    )
    return Transitions(seen, slates, response, seen.emptied(), ends, returns[steps, None].expand(-1, 2))
