"""CPU time of one recommendation, for baskets and for slates: python benchmarks/basket_speed.py LOG

Training is cut short, since the weights do not change the time.
"""

import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from rlrecsys.agents.agent import Layout
from rlrecsys.agents.basket.hrl4ba import HRL4Ba, HRL4BaConfig
from rlrecsys.core.progress import silent
from rlrecsys.data.dataset import Part, load_dataset
from rlrecsys.data.options import DataOptions
from rlrecsys.inference.recommender import Recommender
from rlrecsys.recommenders.basket.denoised import DenoisedPolicy
from rlrecsys.recommenders.basket.r4ba import R4Ba
from rlrecsys.recommenders.slate import RerankingPolicy
from rlrecsys.tasks.config import TrainConfig
from rlrecsys.tasks.slate import SlateTask

USERS = 200


def milliseconds(policy, dataset) -> float:
    recommender, users = (
        Recommender(policy, dataset.encoder, dataset.table),
        dataset.users[:: len(dataset.users) // USERS],
    )
    recommender.recommend(users=users[:1])
    began = time.process_time()
    for user in users:
        recommender.recommend(users=[user])
    return 1000 * (time.process_time() - began) / len(users)


if __name__ == "__main__":
    torch.set_num_threads(1)
    config = TrainConfig(log=sys.argv[1], data={"split": "last"}, user_model={"updates": 1})
    with TemporaryDirectory() as folder:
        slates = SlateTask(config, Path(folder), silent)
        layout = Layout.of(slates.simulators.training)
    ppo = RerankingPolicy.around(slates.simulators.model, algo="ppo", agent={}, layout=layout)

    baskets = load_dataset(sys.argv[1], DataOptions(baskets=True))
    base = R4Ba.fit(baskets, Part.TRAIN, R4Ba.config_class(baskets=10), 0, silent)
    vectors = base.scorer.item_vectors()
    agent = HRL4Ba(HRL4BaConfig(), layout.model_copy(update={"item_feature_size": vectors.shape[1]}), vectors)
    for name, policy, dataset in [
        ("ppo", ppo, slates.dataset),
        ("r4ba", base, baskets),
        ("hrl4ba", DenoisedPolicy.around(base, agent), baskets),
    ]:
        print(f"{name:8}{milliseconds(policy, dataset):.2f} ms")
