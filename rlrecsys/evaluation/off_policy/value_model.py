"""Small linear models of reward and of Q. Each half of the users is predicted from the other half.

They only have to take variance out of the doubly robust estimators, which stay unbiased however wrong
the models are. The run's own user model is kept out, so that it does not grade its own policy.
"""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.sparse import csr_array

from rlrecsys.core.observation import NO_ITEM
from rlrecsys.evaluation.off_policy.estimators import Predictions
from rlrecsys.evaluation.off_policy.impressions import Impressions
from rlrecsys.evaluation.off_policy.target import Target

ITEMS = 256
"""Items are numbered from the commonest, and the rarer ones share a coefficient."""
STEPS, LEVELS = 20, 8
RIDGE = 10.0
ITERATIONS = 100


def fit_rewards(log: Impressions, target: Target) -> Predictions:
    """The reward of each slot."""
    logged, chosen = _designs(log, target, log.rewards.size)
    values = _cross_fitted(logged, log.rewards.ravel(), log.groups.repeat(log.shown.shape[1]), chosen)
    return Predictions(*(each.reshape(log.shown.shape) for each in values))


def fit_q(log: Impressions, target: Target, rewards: Predictions) -> Predictions:
    """Fitted Q evaluation: Q(s, A) ← r + Q(s', π(s')). What comes after a slate goes to its last slot."""
    logged, chosen = _designs(log, target, len(log))
    following = chosen[np.roll(np.arange(len(log)), -1)] * ~log.closes[:, None]
    earned = log.rewards.sum(1)
    returns = np.bincount(log.opens.cumsum() - 1, earned)
    values = _cross_fitted(logged, earned, log.groups, chosen, csr_array(following))
    # Off-policy iteration can run away, and no prediction should pass what any episode earned.
    values = values.clip(min(returns.min(), 0), max(returns.max(), 0))
    slots = np.stack([rewards.logged, rewards.target])
    slots[..., -1] += values - slots.sum(2)
    return Predictions(*slots)


def surprises(log: Impressions, outcomes: np.ndarray) -> np.ndarray:
    """`outcomes` [n], less what could be expected of them before the slate was chosen."""
    design = _one_hot(_state(log), np.ones(len(log)), len(log))
    return outcomes - _cross_fitted(design, outcomes, log.groups, design)[0]


def _state(log: Impressions) -> list[tuple[np.ndarray, int]]:
    """Codes [n] and their ranges: the step, and how often the episode has been rewarded lately and so far."""
    rewarded = log.rewards.any(1)
    before = rewarded.cumsum() - rewarded
    so_far = before - before[np.arange(len(log)) - log.steps]
    return [
        (log.steps.clip(max=STEPS - 1), STEPS),
        ((np.roll(rewarded, 1) & ~log.opens).astype(int), 2),
        (LEVELS * (2 * so_far + 1) // (2 * log.steps + 2), LEVELS),
    ]


def _designs(log: Impressions, target: Target, rows: int) -> Iterator[csr_array]:
    """The features of the logged slates and of the target's, with a row for each slot or for each slate."""
    slots = log.shown.shape[1]
    (steps, _), *state = [(codes[:, None], size) for codes, size in _state(log)]
    # The target's opinion of an item, which is all that the model knows of what suits this user.
    liked = np.where(target.logged_items == target.items, 2, target.anywhere > 0)
    for items, standing in ((target.logged_items, liked), (target.items, 2)):
        features = [
            *state,
            (np.where(items == NO_ITEM, ITEMS, items.clip(max=ITEMS)), ITEMS + 1),
            (3 * np.arange(slots) + standing, 3 * slots),
            (3 * steps + standing, 3 * STEPS),
        ]
        yield _one_hot(features, log.shown, rows)


def _one_hot(features: list[tuple[np.ndarray, int]], present: np.ndarray, rows: int) -> csr_array:
    offsets = np.cumsum([0, *(size for _, size in features)])
    columns = np.empty((*present.shape, len(features)), np.int32)
    for index, (codes, _) in enumerate(features):
        columns[..., index] = codes + offsets[index]
    entries = present.astype(float).repeat(len(features))
    starts = np.arange(rows + 1) * (columns.size // rows)
    return csr_array((entries, columns.ravel(), starts), shape=(rows, offsets[-1]))


def _cross_fitted(
    design: csr_array, outcomes: np.ndarray, groups: np.ndarray, other: csr_array,
    following: csr_array | None = None,
) -> np.ndarray:  # fmt: skip
    """Ridge predictions [2, rows] for `design` and `other`, of the outcome plus the value `following` it."""
    predictions = np.zeros((2, len(outcomes)))
    for half in (groups % 2 == 0, groups % 2 == 1):
        seen = design[~half]
        gram = cho_factor((seen.T @ seen).toarray() + RIDGE * np.eye(design.shape[1]))
        coefficients = immediate = cho_solve(gram, seen.T @ outcomes[~half])
        if following is not None:
            onward = cho_solve(gram, (seen.T @ following[~half]).toarray())
            for _ in range(ITERATIONS):
                coefficients = immediate + onward @ coefficients
        predictions[:, half] = (design @ coefficients)[half], (other @ coefficients)[half]
    return predictions
