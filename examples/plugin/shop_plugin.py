"""A method and a reward of your own. After `pip install examples/plugin`:

rlrecsys train clicks.csv --algo best-earners --set agent.prior=50 --out run
rlrecsys train clicks.csv --items items.csv --set simulator.reward=shop_plugin:margin --out run
"""

from collections.abc import Callable
from typing import Self

import polars as pl
import torch
from torch import Tensor
from torch.nn.functional import pad

from rlrecsys.agents.shipped import FittedPolicy, PolicySpec
from rlrecsys.core.observation import Observation, Slates
from rlrecsys.core.policy import top_slates
from rlrecsys.core.progress import Progress
from rlrecsys.core.settings import Settings
from rlrecsys.data.dataset import Dataset, Part
from rlrecsys.envs.world import Response


class EarnersConfig(Settings):
    prior: float = 10  # showings without a reward that every item starts with


class BestEarners(FittedPolicy[EarnersConfig]):
    """The items that earn most each time they are shown."""

    name = "best-earners"
    config_class = EarnersConfig
    earnings: Tensor

    def __init__(self, spec: PolicySpec) -> None:
        super().__init__(spec)
        self.register_buffer("earnings", torch.zeros(0))

    @classmethod
    def fit(cls, dataset: Dataset, upto: Part, config: EarnersConfig, seed: int, progress: Progress) -> Self:
        log, policy = dataset.sequences, cls.blank(len(dataset.encoder.items), config)
        rows = (dataset.parts <= upto)[log.row_steps]
        items = log.items[rows]
        policy.earnings = items.bincount(log.rewards[rows]) / (items.bincount() + config.prior)
        return policy

    def act(self, observation: Observation, k: int, generator: torch.Generator | None = None) -> Slates:
        mask = observation.mask
        earnings = pad(self.earnings, (0, mask.shape[1] - len(self.earnings)))  # new items have none yet
        return top_slates(earnings.expand_as(mask), mask, k)


def margin(catalogue: pl.DataFrame) -> Callable[[Response], Tensor]:
    """A click earns the item's margin. `catalogue` has a row for each item number."""
    margins = catalogue["margin"].cast(pl.Float32).fill_null(0).to_torch()
    return lambda response: margins[response.items] * response.clicks
