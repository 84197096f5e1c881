"""Small logs for the methods that are fitted without RLlib."""

import polars as pl
import torch

from rlrecsys.core.progress import silent
from rlrecsys.data.dataset import Part, load_dataset
from rlrecsys.data.options import DataOptions
from rlrecsys.evaluation.ranking import HeldOut
from rlrecsys.inference.recommender import Recommender
from rlrecsys.recommenders.registry import method_class

GENRES, ITEMS = 5, 100


def fans(users=200, first_user=0):
    """Each user rates 12 of the 20 items of one genre. Item i is of genre i % 5."""
    generator = torch.Generator().manual_seed(first_user)
    user = torch.arange(first_user, first_user + users).repeat_interleave(12)
    item = torch.rand((users, 20), generator=generator).argsort()[:, :12].flatten() * GENRES + user % GENRES
    columns = {"user": user, "item": item, "rating": torch.randint(1, 6, user.shape, generator=generator)}
    return pl.DataFrame({name: values.numpy() for name, values in columns.items()})


def catalogue(items=range(ITEMS)):
    return pl.DataFrame({"item": items, "genre": [f"genre {item % GENRES}" for item in items]})


def dataset_of(log, items=None, **options):
    return load_dataset(log, DataOptions(**{"split": "last", "items": items, "negative_below": 0} | options))


def fitted(algo, dataset, upto=Part.TRAIN, **settings):
    method = method_class(algo)
    return method.fit(dataset, upto, method.config_class.parse(settings), 0, silent).eval()


def hit_rate(policy, dataset):
    held_out = HeldOut.among(dataset.sequences, dataset.encoder, dataset.parts == Part.TEST)
    return float(held_out.score(policy)["HR@10"].mean())


def recommender(policy, dataset):
    return Recommender(policy, dataset.encoder, dataset.table)
