"""RecTools' SASRec or HSTU, as `next_item.py --peer` runs them: next_item_peer.py NAME FOLDER

Each of `TRIED` is fitted until validation stops improving, and the best epoch of all gives the lists. Its
time is that of the one fit, without the scoring of validation. HSTU is also told when the click comes.
"""

import logging
import sys
import time
import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from pytorch_lightning import seed_everything
from rectools import models
from rectools.dataset import Dataset
from rectools.dataset.context import get_context

COMMON = {"n_blocks": 2, "n_heads": 1, "n_factors": 64, "loss": "softmax", "batch_size": 32}
COSINE = {"similarity_module_kwargs": {"distance": "cosine"}, "lightning_module_kwargs": {"logits_t": 0.05}}
SHORT = COMMON | COSINE | {"session_max_len": 50, "lr": 4e-3}
LONG = SHORT | {"session_max_len": 100, "dropout_rate": 0.4}
TRIED = {"SASRec": [LONG], "HSTU": [SHORT, LONG]}
"""The best of a few, by the validation rows of MovieLens."""
EPOCHS, PATIENCE, K = 5, 3, 20


class Fit(NamedTuple):
    score: float
    lists: np.ndarray
    to_best: float
    seconds: float


def recommend(model: Any, part: int) -> pd.DataFrame:
    asked = log[log["part"] == part].drop(columns="part")
    context = get_context(asked) if model.require_recommend_context else None
    return model.recommend(asked["user_id"], before[part], K, filter_viewed=True, context=context)


def fit(settings: dict[str, Any]) -> Fit:
    seed_everything(0)
    model, validation = getattr(models, f"{name}Model")(**settings), log[log["part"] == 1]
    scores, seconds = [], 0.0
    while not scores or max(scores) in scores[-PATIENCE:]:
        began = time.process_time()
        model.fit_partial(before[1], EPOCHS, EPOCHS)
        seconds += time.process_time() - began
        ranks = recommend(model, 1).merge(validation, on=["user_id", "item_id"])["rank"]
        scores.append((1 / np.log2(1 + ranks[ranks <= 10])).sum() / len(validation))
        print(f"{name}: {EPOCHS * len(scores)} epochs, {seconds:.0f} s, NDCG {scores[-1]:.4f}", flush=True)
        if scores[-1] == max(scores):
            found, to_best = recommend(model, 2), seconds
    lists = np.full((log["user_id"].max() + 1, K), -1)
    lists[found["user_id"], found["rank"] - 1] = found["item_id"]
    return Fit(max(scores), lists, to_best, seconds)


name, folder = sys.argv[1:]
logging.disable(logging.WARNING)
warnings.simplefilter("ignore")
torch.set_flush_denormal(True)  # they would slow the peers' softmax
log = pd.read_csv(f"{folder}/log.csv")
order = pd.to_timedelta(log.groupby("user_id").cumcount(), unit="us")  # of equal times
log = log.assign(datetime=pd.to_datetime(log.pop("time"), unit="s") + order, weight=1.0)
before = {part: Dataset.construct(log[log["part"] < part].drop(columns="part")) for part in (1, 2)}
best = max(map(fit, TRIED[name]), key=lambda each: each.score)
print(f"{name}: its best epoch came after {best.to_best:.0f} s")
np.savez(f"{folder}/lists.npz", lists=best.lists, seconds=best.seconds)
