"""One round beside a server: retrain, and swap the new model in only once it has proved better."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from rlrecsys.bundle.storage import load
from rlrecsys.core.errors import InputError, RlrecsysError
from rlrecsys.data.io.tables import NamedRows
from rlrecsys.evaluation.ab_test import Period
from rlrecsys.evaluation.off_policy.answers import Gate, Unit
from rlrecsys.serving.store.ab_test import IN_SERVICE, judge
from rlrecsys.serving.store.clock import now
from rlrecsys.serving.store.deployment import DeploymentState, Entry
from rlrecsys.serving.store.erasure import RETRAINED
from rlrecsys.serving.store.feedback_store import Store
from rlrecsys.serving.store.location import Watermark
from rlrecsys.serving.store.membership import watermark_of
from rlrecsys.serving.store.rows import scan_log
from rlrecsys.serving.store.site_store import Site
from rlrecsys.workflows.evaluate import evaluate
from rlrecsys.workflows.retrain import Retraining

HELD_OUT = 1 / 3
"""The latest share of the new steps, on which the gate judges. The next round learns from them."""


@dataclass(frozen=True)
class Round:
    gate: Gate
    swapped_in: Path | None = None
    on_trial: Path | None = None
    obstacle: str | None = None
    """Why no new model went into an A/B test."""

    def __str__(self) -> str:
        outcome = f"Swapped in {self.swapped_in}" if self.swapped_in else f"Kept {IN_SERVICE}"
        sequel = f" {self.on_trial} is now in an A/B test." if self.on_trial else ""
        sequel += f" No new A/B test began: {self.obstacle}" if self.obstacle else ""
        return f"{outcome} ({self.gate.verdict}). {self.gate.reason}{sequel}"


@dataclass(frozen=True)
class Keeper:
    """Its rounds take the rows up to `stop`. One that fails says why, and changes nothing."""

    store: Store
    home: Path
    model: str  # of `home`
    by: Unit
    seed: int
    wait_minutes: float
    horizon_days: float  # over which each user's reward is summed, if the unit is the user

    def site(self) -> Site:
        """The deployment state's paths start from the server's own run, which a restart may change."""
        site = self.store.site()
        if site.deployment.started_with != self.model:
            raise InputError(
                f"{self.home}: is not the run that the server of {self.store.name} was started with."
            )
        return site

    def round(self, stop: Watermark, trial: float | None) -> Round:
        """An A/B test under way is ended even if no other is to begin."""
        try:
            deployment = self.site().deployment
            if deployment.on_trial_after is not None:
                ended = self._end_ab_test(deployment, stop)
            elif trial is None:
                ended = self._gated_round(stop)
            else:
                ended = self._undecided("no model was in an A/B test")
        except RlrecsysError as error:
            return self._undecided(error)
        if trial is None:
            return ended
        # Where RL has just lost to click-greedy, that too needs its turn to be brought up to date.
        rl_lost = ended.gate.verdict == "worse" and len({entry.algo for entry in deployment.serving}) > 1
        try:
            return replace(ended, on_trial=self._begin_ab_test(stop, trial, try_agent=not rl_lost))
        except RlrecsysError as error:
            return replace(ended, obstacle=str(error))

    def _gated_round(self, stop: Watermark) -> Round:
        site = self.site()
        if self.by == "user":
            raise InputError("only an A/B test can be judged on reward per user.")
        current = self.home / site.deployment.current.run
        start = max(watermark_of(self.store, current).steps, self.store.first_step() - 1)
        last_to_learn = stop.steps - int(HELD_OUT * max(0, stop.steps - start))
        with self._candidate(site, Watermark(steps=last_to_learn, reports=stop.reports)) as entry:
            run = self.home / entry.run
            held_out = scan_log(self.store.in_parts(last_to_learn, stop), load(current).encoder).collect()
            gate = evaluate(run, NamedRows(held_out), against=current, by=self.by).gate
            assert gate is not None
            if gate.verdict != "better":
                shutil.rmtree(run)
                return Round(gate)
            self.store.change_deployment(
                lambda deployment: _undisturbed(deployment, site.deployment).swapped(entry)
            )
            return Round(gate, run)

    def _begin_ab_test(self, stop: Watermark, share: float, try_agent: bool) -> Path:
        site = self.site()
        _undisturbed(site.deployment, site.deployment)  # now, rather than after training
        with self._candidate(site, stop, try_agent) as entry:
            start = self.store.settled().reports
            self.store.change_deployment(
                lambda deployment: _undisturbed(deployment, site.deployment).split(
                    entry, share, start, on_trial=True
                )
            )
        return self.home / entry.run

    def _end_ab_test(self, tried: DeploymentState, stop: Watermark) -> Round:
        challenger, start = tried.challenger, tried.on_trial_after
        assert challenger is not None
        assert start is not None
        gate, run = self._ab_test_gate(tried, start, stop), self.home / challenger.run
        won = gate.verdict == "better"

        def ended(deployment: DeploymentState) -> DeploymentState:
            if deployment.on_trial_after != start or deployment.challenger != challenger:
                raise InputError("the A/B test was ended by hand.")
            return deployment.swapped(challenger) if won else deployment.split(None, 0)

        self.store.change_deployment(ended)
        if not won:
            shutil.rmtree(run, ignore_errors=True)
        return Round(gate, run if won else None)

    def _ab_test_gate(self, deployment: DeploymentState, start: int, stop: Watermark) -> Gate:
        encoder = load(self.home / deployment.current.run).encoder
        period = Period(self.horizon_days, now() / 1e6 - 60 * self.wait_minutes)
        return judge(self.store.between(start, stop), encoder, deployment, self.by, period)

    @contextmanager
    def _candidate(self, site: Site, stop: Watermark, try_agent: bool = False) -> Iterator[Entry]:
        """The model in service, retrained up to `stop`. It is removed if the block fails."""
        run = self.home / RETRAINED / f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}"
        for draft in run.parent.glob(".*.unfinished"):  # of a round that was killed; erasure passes them by
            shutil.rmtree(draft, ignore_errors=True)
        try:
            current = self.home / site.deployment.current.run
            Retraining(current, self.store, None, self.seed, insist=try_agent).on_store(stop, run)
            yield Entry.of(load(run).model, run, self.home)
        except RlrecsysError:
            shutil.rmtree(run, ignore_errors=True)
            raise

    def _undecided(self, objection: object) -> Round:
        return Round(Gate.undecided(str(objection).rstrip("."), IN_SERVICE, self.by))


def _undisturbed(deployment: DeploymentState, before: DeploymentState) -> DeploymentState:
    """What a person has set up is never undone."""
    if deployment.current != before.current:
        raise InputError(f"{IN_SERVICE} was changed while its successor trained.")
    if deployment.challenger is not None:
        raise InputError("a traffic split is under way, and a new model would end it.")
    return deployment
