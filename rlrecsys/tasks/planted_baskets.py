"""Training on purchases from a world with planted noise, where the agents' masks can be marked."""

from collections.abc import Mapping

from rlrecsys.agents.shipped import ShippedPolicy
from rlrecsys.core.progress import silent
from rlrecsys.data.dataset import load_dataset
from rlrecsys.evaluation.planted import compare_masks
from rlrecsys.evaluation.results import Comparison
from rlrecsys.recommenders.basket.denoised import DenoisedPolicy
from rlrecsys.tasks.basket import BasketTask
from rlrecsys.tasks.config import TrainConfig
from rlrecsys.tasks.simulation import simulate

VISITS = 40_000


class PlantedBasketTask(BasketTask):
    def __init__(self, config: TrainConfig) -> None:
        assert config.env is not None
        log = simulate(config.env, visits=VISITS, seed=config.seed)
        dataset = load_dataset(log, config.data.model_copy(update={"baskets": True, "split": "last"}))
        rows = dataset.table.join(log, on=["user", "basket", "item"], how="left", maintain_order="left")
        self.planted = rows["planted"].to_torch()
        super().__init__(config, None, silent, dataset)

    def tables(self, policies: Mapping[str, ShippedPolicy]) -> dict[str, Comparison]:
        tables = super().tables(policies)
        tables = {name: table.model_copy(update={"source": "simulated"}) for name, table in tables.items()}
        denoised = next(policy for policy in policies.values() if isinstance(policy, DenoisedPolicy))
        return tables | {"masks": compare_masks(denoised, self.test, self.planted)}
