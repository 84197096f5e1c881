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


@dataclass(frozen=True)
class Weighting:
    names: tuple[str, str]  # of IPS and of the doubly robust estimator with these weights
    assumes: str | None
    weights: np.ndarray  # [n, K]
    expected: np.ndarray  # [n, K]: what each shown slot's weight averages if β can show all that π does
    joint: bool = True  # the last column weighs the whole slate


def whole_slate(ratios: np.ndarray) -> np.ndarray:
    """π(slate) / β(slate), from the slots' conditional ratios."""
    return np.broadcast_to(ratios.prod(1, keepdims=True), ratios.shape)


def cascade(ratios: np.ndarray) -> np.ndarray:
    """The ratio of the slots so far (McInerney et al. 2020, arXiv 2007.12986)."""
    return ratios.cumprod(1)


def pseudo_inverse(target: Target, shown: np.ndarray, pools: np.ndarray) -> np.ndarray:
    """E_π[1_A]ᵀ E_β[1_A 1_Aᵀ]⁺ 1_A (Swaminathan et al. 2017, arXiv 1605.04812).

    This is its closed form for a β that draws evenly, without replacement, from `pools` [n] items.
    """
    slots = shown.sum(1)
    in_place, in_slate = (target.marginal * shown).sum(1), (target.anywhere * shown).sum(1)
    missed = np.where(pools > slots, (slots - in_slate) / (pools - slots).clip(min=1), 1)
    return np.broadcast_to((1 + (pools - 1) * (in_place - missed))[:, None], shown.shape)


def weightings(target: Target, logged: Propensities, shown: np.ndarray) -> list[Weighting]:
    """All that the log's propensities allow, from the fewest assumptions to the most."""

    def ratios(chances: np.ndarray, propensities: np.ndarray) -> np.ndarray:
        return np.where(shown, chances / propensities, 1)

    if logged.marginal is not None:
        by_slot, expected = ratios(target.marginal, logged.marginal), shown
    else:  # the conditional chance stands in, and says nothing where π's item was already used
        assert logged.conditional is not None
        by_slot, expected = ratios(target.conditional, logged.conditional), shown & target.free
    if shown.shape[1] == 1:
        return [Weighting(("IPS", "DR"), None, by_slot, shown)]

    found = []
    gapless = not (shown[:, 1:] & ~shown[:, :-1]).any()
    if gapless and logged.conditional is not None:
        conditional = ratios(target.conditional, logged.conditional)
        top_down = "a slot's reward does not depend on the slots below it"
        found.append(Weighting(("slate IPS", "slate DR"), None, whole_slate(conditional), shown))
        found.append(Weighting(("RIPS", "cascade-DR"), top_down, cascade(conditional), shown))
    if gapless and (pools := _uniform_pools(logged, shown)) is not None:
        additive = "the items of a slate add to its worth separately"
        weights = pseudo_inverse(target, shown, pools)
        found.append(Weighting(("pseudo-inverse", "pseudo-inverse DR"), additive, weights, shown))
    independent = "a slot's reward does not depend on the other slots"
    return [*found, Weighting(("IIPS", "independent DR"), independent, by_slot, expected, joint=False)]


def _uniform_pools(logged: Propensities, shown: np.ndarray) -> np.ndarray | None:
    """How many items β drew from for each slate [n], if it drew evenly."""
    if logged.conditional is not None:
        sizes = 1 / logged.conditional + np.arange(shown.shape[1])
    else:
        assert logged.marginal is not None
        sizes = 1 / logged.marginal
    pools = sizes[:, :1].round()
    return pools[:, 0] if np.isclose(sizes, pools, rtol=1e-3)[shown].all() else None
