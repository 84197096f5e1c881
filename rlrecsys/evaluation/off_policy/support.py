"""Whether a log can speak for a policy at all. Only the weights decide, never the rewards they meet."""

from dataclasses import dataclass

import numpy as np

from rlrecsys.evaluation.off_policy.impressions import Impressions

FEWEST_USERS = 20
FEWEST_SAMPLES = 100
FEWEST_REWARDS = 10
MOST_MISSING = 0.2


@dataclass(frozen=True)
class Support:
    samples: float
    """The effective sample size, (Σ w)² / Σ w², in impressions or episodes."""
    missing: float
    """The share of what the policy would show that the log lacks, where that is beyond chance."""
    objection: str | None


def check_support(
    log: Impressions, weights: np.ndarray, expected: np.ndarray, rewarded: float, unit: str
) -> Support:
    """Weights [n, J] average `expected` where the log covers the policy. A `rewarded` share of units earn."""
    if not np.isfinite(weights).all():
        return Support(0, 0, f"a few {unit} outweigh all the others")
    counted = expected > 0
    weights = weights * counted
    samples = _effective_size(weights) * counted.any(1).sum() / max(counted.sum(), 1)
    users = _effective_size(log.total(weights).sum(1))
    mass = log.ratio(weights.sum(1), expected.sum(1)).estimate()
    missing = 1 - mass.mean if mass.high is not None and mass.high < 1 else 0.0
    worth = f"the {unit} that agree with this policy make an effective sample of {samples:,.0f}"
    earning = samples * rewarded
    objections = [
        (not weights.any(), f"no support: none of the log's {unit} is one that the policy would give"),
        (
            missing > MOST_MISSING,
            f"no support: the log lacks {min(missing, 1):.0%} of the {unit} that the policy would give",
        ),
        (
            mass.low is not None and mass.low > 1 + MOST_MISSING,
            f"the propensities look too small: weights should average 1, and average {mass.mean:.3g}",
        ),
        (samples < FEWEST_SAMPLES, f"{worth}, and {FEWEST_SAMPLES} are needed"),
        (users < FEWEST_USERS, f"the evidence is that of {users:.0f} users, and {FEWEST_USERS} are needed"),
        (
            earning < FEWEST_REWARDS,
            f"{worth}, about {int(earning)} with a reward, and {FEWEST_REWARDS} are needed",
        ),
    ]
    return Support(samples, missing, next((objection for holds, objection in objections if holds), None))


def _effective_size(weights: np.ndarray) -> float:
    if not weights.any():
        return 0.0
    weights = weights / np.abs(weights).max()  # squares of long products leave the range of floats
    return float(weights.sum() ** 2 / np.square(weights).sum())
