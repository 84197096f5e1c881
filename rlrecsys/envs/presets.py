"""The files of the repository's `envs/`, which an installed package lacks. A test keeps the two equal."""

from typing import Any

_SARDINE = {"world": "sardine", "items": 1000, "steps": 100, "threshold": 0.65, "examination": 0.85}
_SINGLE_ITEM, _TOP_K = (_SARDINE | {"slate_size": size, "sharpness": 100} for size in (1, 10))
_RERANK = _SARDINE | {
    "items": 10, "slate_size": 10, "steps": 10, "sharpness": 5, "threshold": 0.3, "examination": 0.7,
}  # fmt: skip
_STATIC, _DRIFTING = {"inertia": 1, "boredom_clicks": 11}, {"inertia": 0.95, "boredom_clicks": 5}

PRESETS: dict[str, dict[str, Any]] = {
    "arcade": {
        "world": "arcade", "items": 200, "slate_size": 4, "drift": 0.1, "arriving": 0.3, "broken": 0.05,
        "reward": {"window": 8, "dwell": 50, "evenness": 50},
    },
    "bait": {"world": "bait", "steps": 5},
    "feed": {"world": "feed"},
    "funnel": {"world": "funnel", "items": 200, "topics": 6, "slate_sizes": [4, 3, 2]},
    "funnel-small": {"world": "funnel", "items": 16, "topics": 2, "slate_sizes": [3, 2, 2]},
    "generated": {"world": "generated", "seed": 1},
    "grid": {"world": "grid", "rows": 3, "columns": 2, "sameness": 0.8, "pairing": 0.4},
    "gripping": {
        "world": "generated", "days": 28, "leaving": -0.7, "quality": 0.6, "wear": 2.0, "retention": 0.6,
        "exhaustion": 0.2,
    },
    "interest-evolution": {"world": "interest-evolution", "candidates": 10, "slate_size": 3},
    "long-term-satisfaction": {"world": "long-term-satisfaction", "candidates": 10, "sensitivity": 0.01},
    "loyalty": {"world": "generated", "days": 28, "leaving": -0.8, "activity": 1.0, "loyalty": 1.2},
    "noisy-baskets": {
        "world": "noisy-baskets", "topics": 20, "topic_size": 20, "basket_size": 4, "errand_chance": 0.3,
        "errand_size": 6, "wrapping_chance": 0.8, "horizon": 8,
    },
    "portal": {"world": "portal", "items": 300, "slate_sizes": [6, 4, 5, 3, 1]},
    "radio": {"world": "radio:Radio", "stations": 6},
    "returning": {
        "world": "generated", "days": 28, "leaving": -0.9, "retention": 0.8, "exhaustion": 0.1,
        "activity": 0.5, "loyalty": 0.8,
    },
    "sardine-singleitem-boredinf": _SINGLE_ITEM | _DRIFTING,
    "sardine-singleitem-static": _SINGLE_ITEM | _STATIC,
    "sardine-singleitem-uncertain": _SINGLE_ITEM | _STATIC | {"sharpness": 10},
    "sardine-slatererank-bored": _RERANK | _STATIC | {"boredom_clicks": 4},
    "sardine-slatererank-static": _RERANK | _STATIC,
    "sardine-slatetopk-bored": _TOP_K | _STATIC | {"boredom_clicks": 5},
    "sardine-slatetopk-boredinf": _TOP_K | _DRIFTING,
    "sardine-slatetopk-uncertain": _TOP_K | _DRIFTING | {"sharpness": 10},
    "shop": {
        "world": "shop", "items": 200, "topics": 8, "slate_size": 4, "bait_share": 0.25, "temptation": 1.0,
        "boredom": 0.5, "disappointment": 0.6,
    },
    "shop-flat": {"world": "shop", "boredom": 0, "disappointment": 0, "impatience": 0, "catalogue_seed": 3},
    "shop-large": {
        "world": "shop", "items": 600, "topics": 12, "slate_size": 6, "taste": 1.5, "bait_share": 0.2,
        "temptation": 1.3, "position_bias": 0.2, "boredom": 0.3, "disappointment": 0.8,
        "leave_log_odds": -2.5, "price_spread": 0.3, "catalogue_seed": 7,
    },
}  # fmt: skip


def gym_id(name: str) -> str:
    """`rlrecsys/ShopLarge-v0` for `shop-large`."""
    return f"rlrecsys/{name.title().replace('-', '')}-v0"
