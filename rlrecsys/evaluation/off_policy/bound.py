"""The high-confidence lower bound of Thomas, Theocharous and Ghavamzadeh (AAAI 2015)."""

import numpy as np

RISK = 0.05
TUNING_SHARE = 20
"""One value in this many chooses the cap, and takes no part in the bound."""


def capped_bound(values: np.ndarray, cap: float, count: int | None = None) -> float:
    """mean(Y) − √(2 s² ln(2/δ) / n) − 7 c ln(2/δ) / (3 (n − 1)), for Y = min(values, c).

    With `count`, the bound that so many values like these would give.
    """
    capped, count, log_risk = values.clip(max=cap), count or len(values), np.log(2 / RISK)
    spread = np.sqrt(2 * capped.var(ddof=1) * log_risk / count)
    return float(capped.mean() - spread - 7 * cap * log_risk / (3 * (count - 1)))


def lower_bound(values: np.ndarray) -> float | None:
    """With 95% confidence, the mean of any independent, non-negative values lies above this."""
    if len(values) < 2 * TUNING_SHARE:
        return None
    tuning = np.arange(len(values)) % TUNING_SHARE == 0
    sample, rest = values[tuning], values[~tuning]
    if not sample.any():
        return 0.0
    caps = np.quantile(sample[sample > 0], np.linspace(0, 1, 21))
    cap = max(caps, key=lambda cap: capped_bound(sample, cap, len(rest)))
    return max(capped_bound(rest, cap), 0.0)
