"""A self-attentive history encoder beside the user model's LSTM, on MovieLens 100K's validation ratings.

python benchmarks/attention.py ml-100k --seeds 0 1
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import torch
from ratings import metrics, split
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from rlrecsys.agents.policies import ClickGreedyPolicy
from rlrecsys.data.dataset import Part
from rlrecsys.evaluation.intervals import estimate
from rlrecsys.evaluation.ranking import HeldOut
from rlrecsys.models.config import UserModelConfig
from rlrecsys.models.encoders import ENCODERS
from rlrecsys.models.fitting import fit_user_model


class AttentionEncoder(nn.Module):
    """One block of SASRec (Kang and McAuley 2018) over the last steps, with a learned bias for each lag."""

    def __init__(self, input_size: int, size: int, steps: int = 50, heads: int = 2) -> None:
        super().__init__()
        self.steps, self.heads, self.carry_size = steps, heads, (steps - 1) * input_size
        self.embed = nn.Linear(input_size, size, bias=False)
        self.project = nn.Sequential(nn.LayerNorm(size), nn.Linear(size, 3 * size))
        self.lags = nn.Parameter(-torch.linspace(0.5, 1.5, heads)[:, None] * torch.arange(steps).log1p())
        self.mix = nn.Linear(size, size)
        self.feed = nn.Sequential(
            nn.LayerNorm(size),
            nn.Linear(size, 2 * size),
            nn.GELU(),
            nn.Dropout(0.2),
            nn.Linear(2 * size, size),
        )
        self.norm = nn.LayerNorm(size)
        nn.init.constant_(self.norm.weight, 0.3)  # about the size of an LSTM's outputs

    def forward(self, inputs: Tensor, carry: Tensor) -> tuple[Tensor, Tensor]:
        new, every = inputs.shape[1], torch.cat([carry.unflatten(1, (self.steps - 1, -1)), inputs], 1)
        present, embedded = every.any(2), self.embed(every)
        queries, keys, values = (
            self.project(embedded).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        )
        places = torch.arange(every.shape[1])
        lags = places[-new:, None] - places
        seen = (lags >= 0) & (lags < self.steps) & (present[:, None, None] | (lags == 0))
        bias = self.lags[:, lags.clamp(0, self.steps - 1)].where(seen, -1e9)
        attended = scaled_dot_product_attention(queries[:, :, -new:], keys, values, bias)
        hidden = embedded[:, -new:] + self.mix(attended.transpose(1, 2).flatten(2))
        summaries = self.norm(hidden + self.feed(hidden)) * present[:, -new:, None]
        return summaries, every[:, 1 - self.steps :].flatten(1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    arguments = parser.parse_args()
    dataset = split(arguments.folder, "last")[0]
    dataset = replace(dataset, item_features=dataset.item_features[:, :0])
    validation = HeldOut.among(dataset.sequences, dataset.encoder, dataset.parts == Part.VALIDATION)
    results = {}
    for name, encoder in (("lstm", ENCODERS["lstm"]), ("attention", AttentionEncoder)):
        ENCODERS["lstm"], runs, began = encoder, [], time.process_time()  # it takes the default's place
        for seed in arguments.seeds:
            policy = ClickGreedyPolicy.around(fit_user_model(dataset, UserModelConfig(), seed))
            runs.append(metrics(policy, validation))
        results[name], spent = torch.stack(runs).mean(0), (time.process_time() - began) / len(runs)
        print(
            name, *(f"{estimate(values):.3f}" for values in results[name]), f"{spent:.0f} CPU s", flush=True
        )
    gains = results["attention"] - results["lstm"]
    print("Attention's gain in HR@10, HR@25 and ARHR:", *(f"{estimate(gain):+.3f}" for gain in gains))
