"""The baselines that learn an embedding for each item."""

from typing import ClassVar

from torch import Tensor

from rlrecsys.agents.shipped import PolicySpec
from rlrecsys.models.basket.embedded import DREAM, FPMC, Embedded, EmbeddedConfig
from rlrecsys.models.basket.fitting import fit_embedded
from rlrecsys.models.basket.purchases import Purchases
from rlrecsys.recommenders.basket.policy import LearnedBasketPolicy


class EmbeddedPolicy(LearnedBasketPolicy[EmbeddedConfig]):
    config_class = EmbeddedConfig
    fitting = staticmethod(fit_embedded)
    network: ClassVar[type[Embedded]]

    def __init__(self, spec: PolicySpec) -> None:
        super().__init__(spec)
        self.scorer = self.network(spec.items, self.config.width)

    def scores(self, purchases: Purchases, mask: Tensor) -> Tensor:
        return self.scorer.rough_scores(purchases, mask)


class FPMCPolicy(EmbeddedPolicy):
    name, network = "fpmc", FPMC


class DREAMPolicy(EmbeddedPolicy):
    name, network = "dream", DREAM
