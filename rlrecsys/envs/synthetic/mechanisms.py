"""The settings of a generated world, and how a seed switches its mechanisms on."""

from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from rlrecsys.core.settings import Settings

LONG_TERM = ("quality", "annoyance", "boredom", "unlocking")
ON_RETURNS = ("retention", "exhaustion")


class Mechanisms(Settings):
    """Every strength is in log-odds, and 0 switches its mechanism off."""

    seed: NonNegativeInt | None = Field(None, description="draws every setting that is not given")
    items: int = Field(240, ge=24)
    topics: int = Field(8, ge=2)
    slate_size: PositiveInt = 4
    several_clicks: bool = False
    repeats: bool = False
    leaving: float = Field(-1.9, description="the log-odds of leaving after a slate")
    price_spread: float = Field(0, description="deviation of the logarithm of a price, and of a sale")

    quality: float = Field(0, description="what a poor item's click adds to leaving; such items are tempting")
    mood_decay: float = Field(0.7, description="the share of that effect which is left a step later")
    annoyance: float = Field(0, description="what showing one item in six adds to leaving")
    boredom: float = Field(0, description="the appeal lost for each recent click in the topic")
    unlocking: float = Field(0, description="the appeal that a dull item's click gives to dear ones")
    unlocks: Literal["topic", "item"] = Field("topic", description="a prerequisite, or a complement")

    taste: float = Field(0, description="the appeal added in a hidden favourite topic")
    activity: float = Field(0, description="hidden; active users stay longer and like the niche items")
    hours: float = Field(0, description="visits are longer at night, when the site shows other items")
    campaigns: float = Field(0, description="each week's promoted items are shown more, to keener visitors")
    logger: Literal["random", "popular", "knowing", "adaptive", "rigid"] = "popular"

    days: NonNegativeInt = Field(0, description="users come back, and are scored over so many days")
    retention: float = Field(0, description="what a tempting item's click takes from the odds of a return")
    wear: float = Field(0, description="what an item takes from them for each unit that it keeps the user")
    exhaustion: float = Field(0, description="what each step of a visit takes from them")
    loyalty: float = Field(0, description="what activity adds to them")

    @model_validator(mode="before")
    @classmethod
    def _draw(cls, given: Any) -> Any:
        seed = given.get("seed") if isinstance(given, dict) else None
        return _drawn(seed, bool(given.get("days"))) | given if isinstance(seed, int) and seed >= 0 else given

    @model_validator(mode="after")
    def _check(self) -> Self:
        if 2 * self.slate_size > self.items:
            raise ValueError("a slate may hold half of the items at most.")
        return self


def _drawn(seed: int, returns: bool) -> dict[str, Any]:
    random = np.random.default_rng(seed)

    def sometimes(chance: float, low: float, high: float) -> float:
        return round(float(random.uniform(low, high) * (random.random() < chance)), 2)

    drawn: dict[str, Any] = {
        "items": int(random.integers(150, 400)),
        "topics": int(random.integers(4, 11)),
        "slate_size": int(random.integers(3, 7)),
        "several_clicks": bool(random.random() < 0.25),
        "repeats": bool(random.random() < 0.3),
        "leaving": sometimes(1, -2.3, -1.5),
        "price_spread": sometimes(0.3, 0.4, 1.0),
        "quality": sometimes(0.5, 0.3, 0.8),
        "mood_decay": sometimes(1, 0.3, 0.95),
        "annoyance": sometimes(0.15, 0.4, 0.9),
        "boredom": sometimes(0.3, 0.3, 1.0),
        "unlocking": sometimes(0.4, 2.5, 3.5),
        "unlocks": str(random.choice(["topic", "item"])),
        "taste": sometimes(0.5, 1.0, 2.0),
        "activity": sometimes(0.5, 0.6, 1.2),
        "hours": sometimes(0.3, 0.8, 1.5),
        "campaigns": sometimes(0.3, 0.6, 1.2),
        "logger": str(random.choice(["random", "popular", "knowing", "adaptive", "rigid"])),
    }
    later = {
        "retention": sometimes(0.6, 0.4, 1.0),
        "exhaustion": sometimes(0.4, 0.15, 0.35),
        "loyalty": sometimes(0.6, 0.6, 1.2),
    }
    if returns:
        drawn |= later | {"leaving": drawn["leaving"] + 1}
    if random.random() < 0.25:
        drawn |= dict.fromkeys(LONG_TERM + ON_RETURNS, 0.0)
    return drawn
