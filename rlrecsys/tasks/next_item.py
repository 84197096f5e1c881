"""Slates from a log without impressions, where the two-stage ranker is click-greedy."""

import copy
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from torch import nn

from rlrecsys.agents.agent import Agent
from rlrecsys.agents.shipped import ShippedPolicy
from rlrecsys.core.progress import silent
from rlrecsys.data.dataset import Part
from rlrecsys.evaluation.calibration import calibration
from rlrecsys.evaluation.cold_start import choose_cold_start, with_cold_start_of
from rlrecsys.evaluation.contests import contests
from rlrecsys.evaluation.diagnosis import replayed_off_policy
from rlrecsys.evaluation.results import Results
from rlrecsys.evaluation.selection import Selection, holding, select
from rlrecsys.evaluation.variety import describe_lists
from rlrecsys.recommenders.next_item.policy import NextItemRanker
from rlrecsys.recommenders.next_item.reranked import AgentOnRanker
from rlrecsys.recommenders.next_item.rules import SequentialRules, SessionNeighbours
from rlrecsys.recommenders.slate import baselines_beside, with_agent
from rlrecsys.tasks.config import TrainConfig
from rlrecsys.tasks.model_cache import cached
from rlrecsys.tasks.simulators import Simulators
from rlrecsys.tasks.slate import GREEDY, SlateTask
from rlrecsys.tasks.slate_simulators import SlateSimulators
from rlrecsys.tasks.task import TrainedAgent, ranking_score, results_of

NO_AGENT = "No agent was trained, since a log without impressions cannot show what a list causes."


class RankerSimulators(SlateSimulators):
    """The user model is fitted only if an agent needs it."""

    @cached_property
    def ranker(self) -> NextItemRanker:
        dataset, config = self.dataset, self.config
        fit = partial(NextItemRanker.fit, dataset, Part.TRAIN, config.ranker, config.seed, self.progress)
        blank = partial(NextItemRanker.untrained, dataset, config.ranker)
        return cached(self.scratch, "ranker", fit, blank).called(GREEDY)

    def fits(self) -> dict[str, Callable[[], nn.Module]]:
        config = self.config
        ranker = partial(
            NextItemRanker.fit, self.dataset.for_models(), Part.TRAIN, config.ranker, config.seed, silent
        )
        return {"ranker": ranker, **(super().fits() if config.agent_name else {})}

    def baseline_fits(self) -> dict[str, Callable[[], ShippedPolicy]]:
        """The counting methods keep their usual settings, so that validation chooses nothing for them."""
        fits: dict[str, Callable[[], ShippedPolicy]] = {GREEDY: lambda: self.ranker}
        for method in (SequentialRules, SessionNeighbours):
            settings: Any = method.config_class().alternatives()[0]
            fits[method.name] = partial(method.learned, self.dataset, Part.TRAIN, settings, 0)
        plain = baselines_beside(None, self.dataset.clicks(Part.TRAIN))
        return fits | {name: partial(plain.__getitem__, name) for name in plain}

    def baselines(self) -> dict[str, ShippedPolicy]:
        return {name: fit() for name, fit in self.baseline_fits().items()}

    @property
    def shipped(self) -> Callable[[Agent], ShippedPolicy]:
        return partial(with_agent, partial(AgentOnRanker.on, self.ranker, self.model))

    def diagnosis(self, policies: dict[str, ShippedPolicy], algo: str) -> dict[str, Any]:
        lists = describe_lists(self.dataset, policies, algo, self.ranker.item_vectors(), self.slate_size)
        fields = replayed_off_policy(self.dataset, policies[algo]) | {"lists": lists}
        return fields | (
            {"calibration": calibration(self.model, self.dataset)} if self.config.agent_name else {}
        )


class NextItemTask(SlateTask):
    """`--task slate`, on such a log. Only `--algo` trains an agent."""

    simulators: RankerSimulators

    def __init__(self, config: TrainConfig, *given: Any, **named: Any) -> None:
        by_default = config.algo is None
        super().__init__(
            config.model_copy(update={"algo": GREEDY}) if by_default else config, *given, **named
        )
        if by_default:
            self.asked = None

    def simulators_class(self) -> type[Simulators]:
        return RankerSimulators

    def baseline_fits(self) -> dict[str, Callable[[], ShippedPolicy]]:
        return self.simulators.baseline_fits()

    def finish(self, trained: TrainedAgent | None, folder: Path) -> Results:
        dataset, simulators, policies = self.dataset, self.simulators, self.policies(trained)
        self.progress("scoring", 0, "")
        for policy in policies.values():
            choose_cold_start(policy, dataset, self.choosing)
        algo, verdict = self._selection(policies)
        baselines = {GREEDY: ranking_score(self.choosing, policies[GREEDY])} if trained else {}
        policies = {name: self.as_tested(policy) for name, policy in policies.items()}
        tables = contests(next(iter(policies.values())), dataset)
        tables["ranking"] = self.test.compare(policies, GREEDY)
        if trained:
            tables |= simulators.fidelity(simulators.model, Part.TEST)
        diagnosis = simulators.diagnosis(policies, algo) | {"curve_baselines": baselines}
        self.progress("scoring", 1, "")

        self.ship(policies[algo], algo, folder)
        return results_of(algo, verdict, tables, trained, data=dataset.summary(), **diagnosis)

    def as_tested(self, policy: ShippedPolicy) -> ShippedPolicy:
        refitted = self.refitted(copy.deepcopy(policy), Part.VALIDATION, "update on validation rows", silent)
        return with_cold_start_of(policy, refitted, self.dataset, Part.VALIDATION).eval()

    def _selection(self, policies: dict[str, ShippedPolicy]) -> Selection:
        own, asked = next(iter(policies)), self.asked
        rivals = [name for name in policies if name not in (GREEDY, "random")]
        if own == GREEDY:
            table = self.confirming.compare(policies, GREEDY)
            nearest = max(rivals, key=lambda name: table.gains[name].mean)
            algo = asked or select(table, rivals, nearest).algo
            evidence = table.describe_gain(nearest if algo == GREEDY else algo)
            verdict = f"{holding(algo, bool(asked))} On validation, {evidence}"
            return Selection(algo, verdict if asked else f"{verdict} {NO_AGENT}")
        if not asked:
            own = max(rivals, key=lambda name: ranking_score(self.choosing, policies[name]))
        table = self.confirming.compare({name: policies[name] for name in (own, GREEDY)}, GREEDY)
        return select(table, [own], "RL" if own == self.config.agent_name else own, asked)
