"""Importance weights for the slots of a slate. Each assumption about users buys less variance."""

from dataclasses import dataclass

import numpy as np

from rlrecsys.evaluation.off_policy.target import Target


@dataclass(frozen=True)
class Propensities:
    """β's chance of each logged item [n, K], and 1 in an empty slot. At least one kind is known."""

    marginal: np.ndarray | None = None
    conditional: np.ndarray | None = None
    estimated: bool = False


@dataclass(frozen=True, eq=False)
class Weighting:
    plain: str  # what IPS is called with these weights
    robust: str  # and the doubly robust estimator
    weights: np.ndarray  # [n, K]
    expected: np.ndarray  # [n, K]: what each shown slot's weight averages if β can show all that π does


@dataclass(frozen=True)
class Weightings:
    """What each assumes of a slot's reward. The first two take conditional propensities, or a single slot."""

    whole: Weighting | None  # nothing
    cascade: Weighting | None  # that it does not depend on the slots below
    additive: Weighting | None  # that the other slots change it each by an amount of their own
    independent: Weighting | None  # that it does not depend on the other slots


def whole_slate(ratios: np.ndarray) -> np.ndarray:
    """π(slate) / β(slate), from the slots' conditional ratios."""
    return np.broadcast_to(ratios.prod(1, keepdims=True), ratios.shape)


def cascade(ratios: np.ndarray) -> np.ndarray:
    """The ratio of the slots so far (McInerney et al. 2020, arXiv 2007.12986)."""
    return ratios.cumprod(1)


def additive(ratios: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Σ_k w_k − K + 1, the pseudo-inverse for a β that fills slots independently. Else it is first-order."""
    return np.broadcast_to(1 + (ratios - expected).sum(1, keepdims=True), ratios.shape)


def pseudo_inverse(target: Target, shown: np.ndarray, pools: np.ndarray) -> np.ndarray:
    """E_π[1_A]ᵀ E_β[1_A 1_Aᵀ]⁺ 1_A (Swaminathan et al. 2017, arXiv 1605.04812).

    This is its closed form for a β that draws evenly, without replacement, from `pools` [n] items.
    """
    slots = shown.sum(1)
    in_place, in_slate = (target.marginal * shown).sum(1), (target.anywhere * shown).sum(1)
    missed = np.where(pools > slots, (slots - in_slate) / (pools - slots).clip(min=1), 1)
    return np.broadcast_to((1 + (pools - 1) * (in_place - missed))[:, None], shown.shape)


def weightings(target: Target, logged: Propensities, shown: np.ndarray) -> Weightings:
    def ratios(chances: np.ndarray, propensities: np.ndarray) -> np.ndarray:
        return np.where(shown, chances / propensities, 1)

    if logged.marginal is not None:
        by_slot, expected = ratios(target.marginal, logged.marginal), shown
    else:  # the conditional chance stands in, and says nothing where π's item was already used
        assert logged.conditional is not None
        by_slot, expected = ratios(target.conditional, logged.conditional), shown & target.free
    if (shown.sum(1) == 1).all():
        return Weightings(Weighting("IPS", "DR", whole_slate(by_slot), shown), None, None, None)

    gapless, whole, top_down = not (shown[:, 1:] & ~shown[:, :-1]).any(), None, None
    if gapless and logged.conditional is not None:
        conditional = ratios(target.conditional, logged.conditional)
        whole = Weighting("slate IPS", "slate DR", whole_slate(conditional), shown)
        top_down = Weighting("RIPS", "cascade-DR", cascade(conditional), shown)
    if gapless and (pools := _uniform_pools(logged, shown)) is not None:
        summed = pseudo_inverse(target, shown, pools)
    else:
        summed = additive(by_slot * shown, expected)
    return Weightings(
        whole,
        top_down,
        Weighting("pseudo-inverse", "pseudo-inverse DR", summed, shown),
        Weighting("IIPS", "independent DR", by_slot, expected),
    )


def _uniform_pools(logged: Propensities, shown: np.ndarray) -> np.ndarray | None:
    """How many items β drew from for each slate [n], if it drew evenly."""
    if logged.conditional is not None:
        sizes = 1 / logged.conditional + np.arange(shown.shape[1])
    else:
        assert logged.marginal is not None
        sizes = 1 / logged.marginal
    pools = sizes[:, :1].round()
    return pools[:, 0] if np.isclose(sizes, pools, rtol=1e-3)[shown].all() else None
