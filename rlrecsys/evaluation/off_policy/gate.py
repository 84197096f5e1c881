"""Is a policy better than its rival? Both are weighed on the same users, and a doubt keeps the rival."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from rlrecsys.evaluation.intervals import Estimate
from rlrecsys.evaluation.off_policy.answers import Criterion, Gate, Verdict, as_sentence
from rlrecsys.evaluation.off_policy.assessment import Assessment, most_credible, widened
from rlrecsys.evaluation.off_policy.impressions import Impressions
from rlrecsys.evaluation.off_policy.ratios import Ratios
from rlrecsys.evaluation.off_policy.support import Support
from rlrecsys.evaluation.off_policy.value_model import surprises
from rlrecsys.evaluation.off_policy.weights import Weighting

LOOK_AHEAD = 20
"""How many later impressions of the visit a slate answers for."""
ROUNDING = 1e-9


@dataclass(frozen=True)
class Evidence:
    verdict: Verdict
    reason: str
    gain: Estimate | None = None


def gate(policy: Assessment, rival: Assessment | None, against: str, by: Criterion = "visit") -> Gate:
    """Without a `rival`, against the logging policy."""
    sides, log = [policy] if rival is None else [policy, rival], policy.log
    found = per_impression = _weigh(
        "reward an impression", sides, log.per_impression(log.rewards),
        [side.impression_support for side in sides], Assessment.impression_value,
    )  # fmt: skip
    if by == "visit" and per_impression.gain and not log.opens.all():
        found = _by_visit(sides)
        if found.verdict == "cannot tell" != per_impression.verdict:
            aside = f"By impression alone it is {per_impression.verdict}: {per_impression.reason}"
            found = Evidence("cannot tell", f"{found.reason} {aside}", found.gain)
    if policy.propensities.estimated and found.gain:
        found = Evidence("cannot tell", f"Estimated propensities decide nothing. {found.reason}", found.gain)
    return Gate(verdict=found.verdict, reason=found.reason, against=against, by=by, gain=found.gain)


def _by_visit(sides: Sequence[Assessment]) -> Evidence:
    """Whole visits where the log has enough of the policy's. Else the first-order gain, slate by slate."""
    log = sides[0].log
    logged = log.per_episode(log.rewards)
    supports = [side.episode_support for side in sides]
    whole = _weigh("reward a visit", sides, logged, supports, Assessment.episode_value)
    if whole.verdict != "cannot tell":
        return whole
    later = surprises(log, _later_rewards(log))[:, None]
    now, length = log.per_impression(log.rewards), len(log) / log.opens.sum()

    def first_order(side: Assessment, weighting: Weighting) -> Ratios:
        """The logged value, plus the advantage of each slate if the logging policy took over after it."""
        weights = weighting.weights[:, -1:] if weighting.joint else weighting.weights
        onward = log.ratio(weights * later, weights) - log.per_impression(later) * weights.shape[1]
        return logged + (side.impression_value(weighting) - now + onward) * length

    supports = [side.impression_support for side in sides]
    return _weigh("reward a visit, to first order,", sides, logged, supports, first_order)


def _later_rewards(log: Impressions) -> np.ndarray:
    totals = log.rewards.sum(1).cumsum()
    last = np.flatnonzero(log.closes)[log.opens.cumsum() - 1]
    return totals[np.minimum(np.arange(len(log)) + LOOK_AHEAD, last)] - totals


def _weigh(
    measure: str,
    sides: Sequence[Assessment],
    logged: Ratios,
    supports: Sequence[Sequence[Support]],
    value: Callable[[Assessment, Weighting], Ratios],
) -> Evidence:
    """Both sides get the same estimator, so that its bias is not taken for a difference."""
    shared = [_weakest(*each) for each in zip(*supports, strict=True)]
    best = most_credible(shared)
    if objection := shared[best].objection:
        return Evidence("cannot tell", as_sentence(objection))
    ours, theirs, *_ = [*(value(side, side.weightings[best]) for side in sides), logged]
    gain = widened((ours - theirs).estimate(), shared[best].missing * abs(logged.value) + ROUNDING)
    verdict: Verdict = "better" if gain.above_zero else "worse" if gain.below_zero else "cannot tell"
    assumes = sides[0].weightings[best].assumes
    reason = f"The gain in {measure} is {gain.span('+.3g')} on {theirs.value:.3g}"
    return Evidence(verdict, f"{reason}, if {assumes}." if assumes else f"{reason}.", gain)


def _weakest(own: Support, rival: Support | None = None) -> Support:
    if rival is None:
        return own
    objection = own.objection or (rival.objection and f"for the rival, {rival.objection}")
    return Support(min(own.samples, rival.samples), own.missing + rival.missing, objection)
