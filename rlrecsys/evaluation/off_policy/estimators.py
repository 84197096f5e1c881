"""Reward per impression (Dudík et al. 2011, arXiv 1103.4601), for any weights [n, K] of the slots' rewards.

The weights make the slate estimator: `ips` is IIPS with those of independent slots and RIPS with those
of a cascade, and `doubly_robust` with a cascade's is cascade-DR, whose sum over suffixes telescopes.
"""

from dataclasses import dataclass

import numpy as np

from rlrecsys.evaluation.off_policy.impressions import Impressions
from rlrecsys.evaluation.off_policy.ratios import Ratios


@dataclass(frozen=True)
class Predictions:
    """A model's value of each slot [n, K]."""

    logged: np.ndarray  # q(x, a), of the item that was shown
    target: np.ndarray  # v(x) = Σ π(a|x) q(x, a)


def ips(log: Impressions, weights: np.ndarray) -> Ratios:
    """mean(w r)"""
    return log.per_impression(weights * log.rewards)


def snips(log: Impressions, weights: np.ndarray) -> Ratios:
    """Σ w r / Σ w"""
    return log.ratio(weights * log.rewards, weights)


def direct(log: Impressions, model: Predictions) -> Ratios:
    """mean(v)"""
    return log.per_impression(model.target)


def doubly_robust(log: Impressions, weights: np.ndarray, model: Predictions) -> Ratios:
    """mean(v + w (r − q))"""
    return log.per_impression(model.target + weights * (log.rewards - model.logged))


def weighted_doubly_robust(log: Impressions, weights: np.ndarray, model: Predictions) -> Ratios:
    """mean(v) + Σ w (r − q) / Σ w"""
    return direct(log, model) + log.ratio(weights * (log.rewards - model.logged), weights)
