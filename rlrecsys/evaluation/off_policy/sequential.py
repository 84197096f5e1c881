"""Reward per episode (Jiang and Li 2016, arXiv 1511.03722; Thomas and Brunskill 2016, arXiv 1604.00923).

`weights` [n, K] are those within an impression, and their last column is the whole slate's. A slot's
reward is weighed by W_tk = W_{t−1} w_tk, where W_{t−1} is the product over the earlier slates. With a
cascade's or the pseudo-inverse's weights, each estimator here is both slate-aware and multi-step.
"""

import numpy as np

from rlrecsys.evaluation.off_policy.estimators import Predictions
from rlrecsys.evaluation.off_policy.impressions import Impressions
from rlrecsys.evaluation.off_policy.ratios import Ratios

NORMALISED_STEPS = 100
"""Later steps share the last one's sum of weights, which has the same expectation as their own."""


def carried(log: Impressions, weights: np.ndarray) -> np.ndarray:
    """W_{t−1} [n, 1]"""
    products = np.ones((len(log), 1))
    going_on = np.flatnonzero(log.opens & ~log.closes)
    while len(going_on):
        products[going_on + 1] = products[going_on] * weights[going_on, -1:]
        going_on = going_on[~log.closes[going_on + 1]] + 1
    return products


def final_weights(log: Impressions, weights: np.ndarray) -> np.ndarray:
    """W_last at each episode's last impression, and 0 at the others [n, 1]."""
    return carried(log, weights) * weights[:, -1:] * log.closes[:, None]


def trajectory(log: Impressions, weights: np.ndarray) -> Ratios:
    """mean(W_last Σ_t r_t)"""
    episodes = log.opens.cumsum() - 1
    return log.per_episode(final_weights(log, weights)[log.closes][episodes] * log.rewards)


def per_decision(log: Impressions, weights: np.ndarray) -> Ratios:
    """mean(Σ_tk W_tk r_tk)"""
    return log.per_episode(carried(log, weights) * weights * log.rewards)


def weighted_per_decision(log: Impressions, weights: np.ndarray) -> Ratios:
    """Σ_tk (Σ W_tk r_tk / Σ W_tk)"""
    return _normalised(log, carried(log, weights) * weights, log.rewards, final_weights(log, weights))


def fitted_q(log: Impressions, model: Predictions) -> Ratios:
    """mean(V_0)"""
    return log.per_episode(model.target * log.opens[:, None])


def doubly_robust(log: Impressions, weights: np.ndarray, model: Predictions) -> Ratios:
    """mean(Σ_tk W_tk (r_tk − Q_tk) + W_{t−1} V_tk)"""
    return log.per_episode(carried(log, weights) * (weights * (log.rewards - model.logged) + model.target))


def weighted_doubly_robust(log: Impressions, weights: np.ndarray, model: Predictions) -> Ratios:
    """`doubly_robust`, with each W / n replaced by W / Σ W."""
    before, final = carried(log, weights), final_weights(log, weights)
    corrections = _normalised(log, before * weights, log.rewards - model.logged, final)
    return corrections + _normalised(log, before, model.target.sum(1, keepdims=True), final)


def _normalised(log: Impressions, weights: np.ndarray, values: np.ndarray, final: np.ndarray) -> Ratios:
    """Σ_t (Σ W_t x_t / Σ W_t). A finished episode stays in the later denominators with its final weight."""
    steps = log.steps.clip(max=NORMALISED_STEPS - 1)
    shape = int(log.groups.max()) + 1, int(steps.max()) + 1
    cells = np.ravel_multi_index((log.groups, steps), shape)

    def by_step(terms: np.ndarray) -> np.ndarray:
        return np.dstack([np.bincount(cells, slot, shape[0] * shape[1]).reshape(shape) for slot in terms.T])

    finishing = by_step(final)
    sums = by_step(weights * (log.steps == steps)[:, None]) + finishing.cumsum(1) - finishing
    return Ratios(by_step(weights * values).reshape(shape[0], -1), sums.reshape(shape[0], -1))
