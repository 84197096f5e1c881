"""Two models that served different users at the same time, compared by what those users really did."""

from dataclasses import dataclass

import numpy as np

from rlrecsys.core.observation import OUTSIDE_LIST
from rlrecsys.data.schema.times import DAY
from rlrecsys.data.sessions.grouping import changes
from rlrecsys.data.sessions.outliers import bounded
from rlrecsys.data.sessions.slots import Slots
from rlrecsys.evaluation.off_policy.answers import Gate, Unit, verdict_on
from rlrecsys.evaluation.off_policy.impressions import Impressions

FEWEST_EARNERS = 30
"""Users with any reward on each side. With fewer, a bootstrap interval is too narrow."""


@dataclass(frozen=True)
class Period:
    """Each user is followed for so many `days` from their first list. Rewards are known up to `end`."""

    days: float
    end: float


def compare_arms(
    slots: Slots, challenged: np.ndarray, against: str, by: Unit, period: Period | None = None
) -> Gate:
    """`challenged` [U] marks the users who were dealt to the challenger, whether or not they stayed."""
    if by == "user":
        assert period is not None
        slots = _within(slots, period, len(challenged))
    if not len(slots.users):
        return Gate.undecided("no user has been in the A/B test for the whole period", against, by)
    slots, _ = bounded(slots, len(challenged))
    steps = slots.firsts
    rewards = np.add.reduceat(slots.rewards.astype(float), steps)[:, None]
    listed = slots.positions[steps] != OUTSIDE_LIST
    log = Impressions(rewards, listed[:, None], slots.users[steps], changes(slots.visits[steps]))
    sides = challenged[log.users], ~challenged[log.users]
    if min(len(np.unique(log.users[side & rewards.any(1)])) for side in sides) < FEWEST_EARNERS:
        return Gate.undecided(
            f"one side of the A/B test has under {FEWEST_EARNERS} users with a reward", against, by
        )

    units, measure = {
        "visit": (log.opens, "per visit"),
        "impression": (listed, "per impression"),
        "user": (changes(log.users), period and f"per user over {period.days:g} days"),
    }[by]
    challenged = challenged[np.unique(log.users)]
    ours, theirs = (log.ratio(rewards[:, 0] * side, 1.0 * units * side) for side in sides)
    gain = (ours - theirs).estimate()
    reason = (
        f"In an A/B test with {challenged.sum():,} of {len(challenged):,} users, "
        f"the gain in reward {measure} was {gain.span('+.3g')} from a base of {theirs.value:.3g}."
    )
    share = (ours - theirs).estimate(per=theirs) if theirs.value else None
    return Gate(verdict=verdict_on(gain), reason=reason, against=against, by=by, gain=gain, share=share)


def _within(slots: Slots, period: Period, users: int) -> Slots:
    """A user counts only once their period is over, or those who came late would seem not to return."""
    entered, listed = np.full(users, np.inf), slots.positions != OUTSIDE_LIST
    np.minimum.at(entered, slots.users[listed], slots.times[listed])
    start, stop = entered[slots.users], entered[slots.users] + period.days * DAY
    return slots.where((start <= slots.times) & (slots.times < stop) & (stop <= period.end))
