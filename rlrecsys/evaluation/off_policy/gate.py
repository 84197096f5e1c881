"""Is a policy better than its rival? Both are weighed on the same users, and a doubt keeps the rival."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from rlrecsys.evaluation.intervals import Estimate
from rlrecsys.evaluation.off_policy.answers import Criterion, Gate, Verdict, as_sentence, verdict_on
from rlrecsys.evaluation.off_policy.assessment import Assessment, Reading, most_credible, spanning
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
    share: Estimate | None = None


def gate(policy: Assessment, rival: Assessment | None, against: str, by: Criterion = "visit") -> Gate:
    """Without a `rival`, against the logging policy."""
    sides, log = [policy] if rival is None else [policy, rival], policy.log
    found = per_impression = _weigh(
        "reward per impression", sides, log.per_impression(log.rewards),
        [side.impression_readings for side in sides], Assessment.impression_value,
    )  # fmt: skip
    if by == "visit" and per_impression.gain and not log.opens.all():
        found = _by_visit(sides)
        if found.verdict == "cannot tell" != per_impression.verdict:
            aside = f"By impression alone it is {per_impression.verdict}: {per_impression.reason}"
            found = replace(found, reason=f"{found.reason} {aside}")
    if policy.propensities.estimated and found.gain:
        found = replace(
            found, verdict="cannot tell", reason=f"Estimated propensities decide nothing. {found.reason}"
        )
    return Gate(**vars(found), against=against, by=by)


def _by_visit(sides: Sequence[Assessment]) -> Evidence:
    """Whole visits where the log has enough of the policy's. Else the first-order gain, slate by slate."""
    log = sides[0].log
    logged = log.per_episode(log.rewards)
    readings = [side.episode_readings for side in sides]
    whole = _weigh("reward per visit", sides, logged, readings, Assessment.episode_value)
    if whole.verdict != "cannot tell":
        return whole
    later = surprises(log, _later_rewards(log))[:, None]
    now, length = log.per_impression(log.rewards), len(log) / log.opens.sum()

    def first_order(side: Assessment, weighting: Weighting) -> Ratios:
        """The logged value, plus the advantage of each slate if the logging policy took over after it."""
        kinds = side.weightings
        if kinds.additive and weighting is kinds.independent:  # no one slot answers for what comes later
            slate = kinds.additive.weights[:, -1:]
        else:
            slate = weighting.weights[:, -1:]
        onward = log.per_impression((slate - 1) * later)
        return logged + (side.impression_value(weighting) - now + onward) * length

    readings = [side.impression_readings for side in sides]
    return _weigh("reward per visit, to first order,", sides, logged, readings, first_order)


def _later_rewards(log: Impressions) -> np.ndarray:
    totals = log.rewards.sum(1).cumsum()
    last = np.flatnonzero(log.closes)[log.opens.cumsum() - 1]
    return totals[np.minimum(np.arange(len(log)) + LOOK_AHEAD, last)] - totals


def _weigh(
    measure: str,
    sides: Sequence[Assessment],
    logged: Ratios,
    readings: Sequence[Sequence[Reading]],
    value: Callable[[Assessment, Weighting], Ratios],
) -> Evidence:
    """Both sides get the same estimator, so that its bias is not taken for a difference."""
    shared = [_weakest(*(each.support for each in alike)) for alike in zip(*readings, strict=True)]
    best = most_credible(shared)
    if objection := shared[best].objection:
        return Evidence("cannot tell", as_sentence(objection))
    chosen = [each[best] for each in readings]
    values = [
        [value(side, each) for each in reading.weightings]
        for side, reading in zip(sides, chosen, strict=True)
    ]
    ours, theirs, *_ = [*values, [logged] * len(values[0])]
    margin = shared[best].missing * abs(logged.value) + ROUNDING
    gain = spanning([own - other for own, other in zip(ours, theirs, strict=True)], margin)
    assumes = chosen[0].assumes
    reason = f"The gain in {measure} is {gain.span('+.3g')} from a base of {theirs[0].value:.3g}"
    reason += f", if {assumes}." if assumes else "."
    size = abs(theirs[0].value)
    share = Estimate(**{end: amount and amount / size for end, amount in gain}) if size else None
    return Evidence(verdict_on(gain), reason, gain, share)


def _weakest(own: Support, rival: Support | None = None) -> Support:
    if rival is None:
        return own
    objection = own.objection or (rival.objection and f"for the rival, {rival.objection}")
    return Support(min(own.samples, rival.samples), own.missing + rival.missing, objection)
