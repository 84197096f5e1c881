"""A meta-controller picks a goal, and a controller acts until it is met (Greco et al., AI*IA 2017).

The visitor's reward goes to the meta-controller alone, and the internal critic's to the controller alone.
Only asking leaves the controller a choice: a chat is one act, and the best list is the likeliest items.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import elu, pad

from rlrecsys.agents.slate.on_policy import discounted_sums
from rlrecsys.core.policy import MASKED, gumbel_like
from rlrecsys.recommenders.dialogue.simulator import SUCCESS, DialogueStep
from rlrecsys.recommenders.dialogue.talk import ACTS, ASK, NO_GOAL, QUESTION_SIZE, STATE_SIZE, Move, View

HIDDEN_SIZE, WIDTH, ENTROPY = 2, 32, 0.002


class Network(nn.Module):
    """A small network for each segment, all starting alike."""

    def __init__(self, segments: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.first = nn.Parameter((torch.randn(inputs + 1, WIDTH) / STATE_SIZE**0.5).repeat(segments, 1, 1))
        self.second = nn.Parameter(torch.zeros(segments, WIDTH + 1, outputs))

    def forward(self, inputs: Tensor, segments: Tensor) -> Tensor:
        hidden = elu(pad(inputs, (0, 1), value=1) @ self.first)
        return (pad(hidden, (0, 1), value=1) @ self.second)[segments, torch.arange(len(inputs))]


class Hierarchy(nn.Module):
    """With several `segments` the context says which one, and otherwise it is part of the state."""

    def __init__(self, questions: int, context_size: int, segments: int) -> None:
        super().__init__()
        self.segmented = segments > 1
        inputs = STATE_SIZE + (0 if self.segmented else context_size)
        self.meta = Network(segments, inputs, len(ACTS))
        self.controller = Network(segments, inputs, QUESTION_SIZE + questions)
        # Baselines may know what the visitor wants, since no action depends on them.
        self.critics = Network(segments, inputs + HIDDEN_SIZE, 2)

    def log_chances(self, view: View) -> tuple[Tensor, Tensor]:
        """Of each goal [B, 3], and of each question [B, Q + 1]. The last stands for there being none."""
        inputs = self._inputs(view)
        mute = (torch.arange(len(ACTS)) == ASK) & ~view.free.any(1, keepdim=True)
        weights, biases = self.controller(*inputs).tensor_split([QUESTION_SIZE], 1)
        logits = 10 * (view.questions @ weights[..., None])[..., 0] + biases
        questions = logits.masked_fill(~view.free, MASKED)
        goals = self.meta(*inputs).masked_fill(mute, MASKED)
        return goals.log_softmax(1), pad(questions, (0, 1), value=MASKED).log_softmax(1)

    def speak(self, view: View, generator: torch.Generator | None = None) -> Move:
        return _move(view, *self.log_chances(view))

    def explore(self, view: View, generator: torch.Generator) -> Move:
        return _move(view, *(each + gumbel_like(each, generator) for each in self.log_chances(view)))

    def loss(self, turns: DialogueStep, returns: Tensor, imitate: bool = False) -> Tensor:
        """REINFORCE at both levels for each turn [n], or with `imitate` the likelihood of its move."""
        view, move = turns.view, turns.move
        state, segments = self._inputs(view)
        errors = returns - self.critics(torch.cat([state, turns.hidden], 1), segments)
        gains = torch.ones_like(errors) if imitate else errors.detach() * torch.tensor([4, 1])
        decided = view.goals == NO_GOAL, move.acts == ASK
        taken, losses = (move.acts, move.questions), []
        for level, options in enumerate(self.log_chances(view)):
            chosen = options.gather(1, taken[level][:, None])[:, 0]
            entropy = -(options.exp() * options).sum(1)
            loss = errors[:, level].square() - gains[:, level] * chosen - ENTROPY * entropy
            losses.append(loss * decided[level])
        return losses[0] + losses[1]

    def _inputs(self, view: View) -> tuple[Tensor, Tensor]:
        if self.segmented:
            return view.state, view.context.argmax(1)
        return torch.cat([view.state, view.context / 8], 1), torch.zeros_like(view.goals)


def _move(view: View, goals: Tensor, questions: Tensor) -> Move:
    return Move(view.goals.where(view.goals != NO_GOAL, goals.argmax(1)), questions.argmax(1), view.items)


def with_returns(turns: list[DialogueStep], gamma: float) -> tuple[DialogueStep, Tensor]:
    """All turns [n], with the meta-controller's return in units of a success, and the controller's [n, 2].

    For a goal of d turns the first is Σ_{t<d} γ^t r_t + γ^d × the next goal's. The second ends with its goal.
    """
    every = DialogueStep.concatenate(turns)
    places = torch.repeat_interleave(torch.tensor(list(map(len, turns)))), every.dialogues
    rewards, discounts = torch.zeros((2, len(turns), len(turns[0]), 2))
    rewards[places] = torch.stack([every.reward / SUCCESS, every.progress], 1)
    discounts[places] = gamma * torch.stack([torch.ones_like(every.reward), every.goes_on], 1)
    return every, discounted_sums(rewards, discounts)[places]
