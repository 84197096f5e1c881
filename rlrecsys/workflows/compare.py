"""Several methods on one split of a log. The best on validation is the run, if other users confirm it."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rlrecsys.agents.shipped import ShippedPolicy
from rlrecsys.core.errors import InputError
from rlrecsys.core.progress import Progress, silent
from rlrecsys.core.settings import nested
from rlrecsys.data.io.tables import Source, name_of
from rlrecsys.evaluation.leaderboard import Entry, leaderboard
from rlrecsys.evaluation.results import Results
from rlrecsys.recommenders.registry import BASELINES
from rlrecsys.tasks.config import TrainConfig
from rlrecsys.tasks.several import SeveralMethods
from rlrecsys.tasks.task import LogTask, TrainedAgent, task_class
from rlrecsys.workflows.cluster import loader_for
from rlrecsys.workflows.runs import Draft, drafting
from rlrecsys.workflows.train import prepare, task_on, trained_agent


class Finalist(NamedTuple):
    score: float
    task: LogTask
    trained: TrainedAgent | None


def compare(
    log: Source,
    out: str | Path = "run",
    *,
    algo: str | Sequence[str] | None = None,
    task: str | None = None,
    cutoffs: Sequence[int] | None = None,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    progress: Progress = silent,
    understood: Callable[[dict[str, Any]], None] | None = None,
) -> Results:
    """Fit each method in `algo`, and write the winner to `out`. See the tables `ranking` and `details`."""
    given = {"log": name_of(log), "task": task, "seed": seed} | ({"cutoffs": cutoffs} if cutoffs else {})
    values = nested(settings or {}, given)
    if isinstance(algo, str):
        algo = [name.strip() for name in algo.split(",")]
    if algo is None:
        algo = task_class(TrainConfig.parse(values | {"agent": {}}, "").settled_task).compared
    plan = SeveralMethods.parse(values | {"algo": list(algo)}, "")
    with drafting(out, plan.resolved(), resume=False) as draft:
        contest = Contest(plan, log, draft, progress)
        if understood:
            understood(contest.first.dataset.summary())
        winner = max(contest.finalists(), key=lambda finalist: finalist.score, default=None)
        if winner is None:
            raise InputError(f"no method could be fitted. {' '.join(contest.refusals)}")
        results = winner.task.finish(winner.trained, draft.folder)
        baseline = results.comparisons["ranking"].baseline
        results.comparisons |= leaderboard(winner.task.test, contest.entries, baseline)
        results.verdict = " ".join([results.verdict, *contest.refusals])
        draft.finish(winner.task.config.resolved(), results)
    return results


class Contest:
    """Its tasks share one dataset and one folder of fitted models."""

    def __init__(self, plan: SeveralMethods, log: Source, draft: Draft, progress: Progress) -> None:
        self.plan, self.draft, self.progress = plan, draft, progress
        # Agents come first, as the user model that they share is fitted for them.
        self.names = sorted(
            plan.methods, key=lambda name: (name in BASELINES, not plan.config_of(name).agent_name)
        )
        self.among = {*self.names, *BASELINES}
        first = prepare(
            plan.config_of(self.names[0]).reading(log), draft.models, progress, self.among, loader_for(draft)
        )
        assert isinstance(first, LogTask)
        self.first = first
        self.entries: dict[str, Entry] = {}
        self.refusals: list[str] = []

    def finalists(self) -> Iterator[Finalist]:
        """Fits each method and enters its lists. A baseline is a finalist only if all are baselines."""
        first, score = self.first, self.first.validation_score()
        for name, fit in first.baseline_fits().items():
            self._enter(name, first, fit)
        for name in [name for name in self.names if name not in BASELINES] or self.names[:1]:
            task = task_on(
                first.dataset, self.plan.config_of(name), self.draft.models, self.progress, self.among
            )
            try:
                yield self._fitted(name, task, score)
            except InputError as refusal:
                self.refusals.append(f"Left out {name}: {refusal}")

    def _fitted(self, name: str, task: LogTask, score: Callable[[ShippedPolicy], float]) -> Finalist:
        began, checkpoint = time.perf_counter(), self.draft.scratch / f"{name}.pt"
        trained = trained_agent(task, task.config, checkpoint, self.draft.keep_models, self.progress)
        policy = self._enter(name, task, lambda: task.contender(trained), time.perf_counter() - began)
        return Finalist(score(policy), task, trained)

    def _enter(
        self, name: str, task: LogTask, fit: Callable[[], ShippedPolicy], spent: float = 0
    ) -> ShippedPolicy:
        self.progress(name, 0, "")
        began = time.perf_counter()
        policy = fit()
        spent += time.perf_counter() - began
        if name not in self.entries or name not in BASELINES:
            self.entries[name] = Entry.of(task.as_tested(policy), task.test, spent)
        self.progress(name, 1, "")
        return policy
