"""RecTools' SASRec or HSTU, as `next_item.py --peer` runs them: next_item_peer.py NAME FOLDER

The epoch is picked on validation, and only the time up to it counts. HSTU is also told when the click comes.
"""

import logging
import sys
import time
import warnings

import numpy as np
import pandas as pd
from pytorch_lightning import seed_everything
from rectools import models
from rectools.dataset import Dataset
from rectools.dataset.context import get_context

SETTINGS = {
    "n_blocks": 2,
    "n_heads": 2,
    "n_factors": 64,
    "session_max_len": 100,
    "lr": 3e-3,
    "batch_size": 32,
}
EPOCHS, PATIENCE, MOST_SECONDS, K = 5, 3, 135, 20

name, folder = sys.argv[1:]
logging.disable(logging.WARNING)
warnings.simplefilter("ignore")
seed_everything(0)
log = pd.read_csv(f"{folder}/log.csv")
order = pd.to_timedelta(log.groupby("user_id").cumcount(), unit="us")  # of equal times
log = log.assign(datetime=pd.to_datetime(log.pop("time"), unit="s") + order, weight=1.0)
before = {part: Dataset.construct(log[log["part"] < part].drop(columns="part")) for part in (1, 2)}
model = getattr(models, f"{name}Model")(**SETTINGS)


def recommend(part: int) -> pd.DataFrame:
    asked = log[log["part"] == part].drop(columns="part")
    context = get_context(asked) if model.require_recommend_context else None
    return model.recommend(asked["user_id"], before[part], K, filter_viewed=True, context=context)


scores, seconds = [], 0.0
while not scores or (max(scores) in scores[-PATIENCE:] and seconds < MOST_SECONDS):
    began = time.process_time()
    model.fit_partial(before[1], EPOCHS, EPOCHS)
    seconds += time.process_time() - began
    ranks = recommend(1).merge(log[log["part"] == 1], on=["user_id", "item_id"])["rank"]
    scores.append((1 / np.log2(1 + ranks[ranks <= 10])).sum() / (log["part"] == 1).sum())
    print(f"{name}: {EPOCHS * len(scores)} epochs, {seconds:.0f} s, validation {scores[-1]:.4f}", flush=True)
    if scores[-1] == max(scores):
        found, lists = recommend(2), np.full((log["user_id"].max() + 1, K), -1)
        lists[found["user_id"], found["rank"] - 1] = found["item_id"]
        np.savez(f"{folder}/lists.npz", lists=lists, seconds=seconds)
