"""Two models that served different users at the same time, compared by what those users really did."""

import numpy as np

from rlrecsys.core.observation import OUTSIDE_LIST
from rlrecsys.data.sessions.grouping import changes
from rlrecsys.data.sessions.slots import Slots
from rlrecsys.evaluation.off_policy.answers import Criterion, Gate, verdict_on
from rlrecsys.evaluation.off_policy.impressions import Impressions

FEWEST_EARNERS = 30
"""Users with any reward on each side. With fewer, a bootstrap interval is too narrow."""


def compare_arms(slots: Slots, challenged: np.ndarray, against: str, by: Criterion) -> Gate:
    """`challenged` [U] marks the users who were dealt to the challenger, whether or not they stayed."""
    steps = slots.firsts
    rewards = np.add.reduceat(slots.rewards.astype(float), steps)[:, None]
    listed = slots.positions[steps] != OUTSIDE_LIST
    log = Impressions(rewards, listed[:, None], slots.users[steps], changes(slots.visits[steps]))
    sides = challenged[log.users], ~challenged[log.users]
    if min(len(np.unique(log.users[side & rewards.any(1)])) for side in sides) < FEWEST_EARNERS:
        return Gate.undecided(
            f"one side of the A/B test has under {FEWEST_EARNERS} users with a reward", against, by
        )

    units, measure = (log.opens, "a visit") if by == "visit" else (listed, "an impression")
    ours, theirs = (log.ratio(rewards[:, 0] * side, 1.0 * units * side) for side in sides)
    gain = (ours - theirs).estimate()
    reason = (
        f"In an A/B test with {challenged.sum():,} of {len(challenged):,} users, "
        f"the gain in reward {measure} was {gain.span('+.3g')} on {theirs.value:.3g}."
    )
    return Gate(verdict=verdict_on(gain), reason=reason, against=against, by=by, gain=gain)
