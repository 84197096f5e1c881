"""A plain GRU, as the rival of the user model on logs with one item a step."""

import copy

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from rlrecsys.core.observation import NO_ITEM, Observation, Slates
from rlrecsys.core.policy import top_slates
from rlrecsys.core.seeding import seeded
from rlrecsys.data.dataset import Dataset, Part
from rlrecsys.recommenders.classic.validation import Validation

WIDTH, DROPOUT, BATCH, PATIENCE = 96, 0.3, 64, 5


class Gru(nn.Module):
    """One layer, tied embeddings and a full softmax."""

    memory = 50

    def __init__(self, items: int) -> None:
        super().__init__()
        self.vectors = nn.Embedding(1 + items, WIDTH, padding_idx=0)
        self.vectors.weight.data *= 0.1
        self.gru, self.dropout = nn.GRU(WIDTH, WIDTH, batch_first=True), nn.Dropout(DROPOUT)
        self.bias = nn.Parameter(torch.zeros(items))

    def states(self, items: Tensor) -> Tensor:
        return self.dropout(self.gru(self.dropout(self.vectors(1 + items)))[0])

    def logits(self, states: Tensor) -> Tensor:
        return torch.addmm(self.bias, states, self.vectors.weight[1:].T)

    def act(self, observation: Observation, k: int, generator: torch.Generator | None = None) -> Slates:
        items = observation.history.items[..., 0]
        items = nn.functional.pad(items, (self.memory - items.shape[1], 0), value=NO_ITEM)
        return top_slates(self.logits(self.states(items)[:, -1]), observation.mask, k)


def fit_gru(dataset: Dataset, seed: int) -> Gru:
    """The epoch is picked on validation."""
    log, validation = dataset.sequences, Validation.of(dataset, Gru.memory)
    steps = (dataset.parts == Part.TRAIN).nonzero()[:, 0]
    users = log.step_users[steps]
    later = (log.step_offsets[:-1] + users.bincount(minlength=log.user_count))[users] - 1 - steps
    last = steps[later % Gru.memory == 0]
    windows = log.history(log.window(log.step_users[last], last + 1, Gru.memory + 1)).items[..., 0]
    with seeded(seed):
        model = Gru(len(dataset.item_features))
        optimiser, scores = torch.optim.Adam(model.parameters(), 5e-3), []
        while not scores or max(scores) in scores[-PATIENCE:]:
            for batch in windows[torch.randperm(len(windows))].split(BATCH):
                known = batch[:, :-1] != NO_ITEM
                logits = model.logits(model.train().states(batch[:, :-1])[known])
                optimiser.zero_grad()
                cross_entropy(logits, batch[:, 1:][known]).backward()
                optimiser.step()
            scores.append(validation.score(model.eval()))
            if scores[-1] == max(scores):
                best = copy.deepcopy(model)
    return best
