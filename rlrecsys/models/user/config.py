"""What a user model is built from."""

from typing import Any, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from rlrecsys.core.settings import Settings

# A list teaches less about each item than a softmax over the catalogue does, so its model is smaller.
WITH_IMPRESSIONS = {"width": 32, "dropout": 0.0, "kinds": 64, "item_decay": 25.0}
WITHOUT_IMPRESSIONS = {"width": 64, "dropout": 0.3, "kinds": 1, "item_decay": 1.0}
FEWEST_UPDATES, EPOCHS = 2000, 5


class LogShape(Settings):
    """What the model must know of the log before it is fitted."""

    items: int
    item_feature_size: int = 0
    context_size: int = 0
    has_impressions: bool = True
    several_clicks: bool = False
    reward_scale: float = Field(1.0, description="the mean size of a click's reward")
    reward_variance: float = Field(0.0, description="around that mean, and in units of it")
    skips_pay: bool = Field(False, description="some items that were not clicked have a reward")


class UserModelConfig(Settings):
    """A setting left at None is chosen by the kind of log."""

    state: Literal["traces", "lstm", "position-weight"] | None = None
    game: Literal["entropy", "l2"] = "entropy"
    width: int | None = Field(None, ge=4)
    dropout: float | None = Field(None, ge=0, lt=1)
    kinds: PositiveInt | None = Field(None, description="latent classes of user; they need impressions")
    item_decay: float | None = Field(None, ge=0, description="strength of the Gaussian prior on item vectors")
    memory: PositiveInt = Field(100, description="how many past steps the model reads")
    lr: PositiveFloat = 5e-3
    batch_size: PositiveInt = Field(2048, description="steps in an update")
    updates: PositiveInt | None = Field(None, description="at most; fitting stops when validation stalls")

    def budget(self, steps: int) -> int:
        """The most updates for a log of so many steps."""
        return self.updates or max(FEWEST_UPDATES, EPOCHS * steps // self.batch_size)

    def settled(self, shape: LogShape) -> dict[str, Any]:
        """Every setting, with the choices made."""
        chosen = WITH_IMPRESSIONS if shape.has_impressions else WITHOUT_IMPRESSIONS
        return {"state": "lstm"} | chosen | self.model_dump(exclude_none=True)
