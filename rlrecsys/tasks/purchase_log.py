"""A log of purchases from a world whose customers buy baskets."""

from datetime import date

import polars as pl
import torch

from rlrecsys.core.observation import NO_ITEM
from rlrecsys.core.seeding import generator_for
from rlrecsys.envs.synthetic.noisy_baskets import Baskets, NoisyBaskets

FIRST_DAY, DAYS_BETWEEN_BASKETS = date(2025, 1, 1), 7


def purchase_log(world: NoisyBaskets, baskets: int, seed: int) -> pl.DataFrame:
    """About so many `baskets`. The column `planted` marks the noise, and training does not read it."""
    generator, users = generator_for(seed, "world"), -(-baskets // world.horizon)
    customers = world.start(users, generator)
    bought = Baskets.stack([world.shop(customers, generator) for _ in range(world.horizon)])
    bought = bought.map(lambda tensor: tensor.transpose(0, 1))
    present = bought.items != NO_ITEM
    owners, numbers, _ = present.nonzero().unbind(1)
    days = DAYS_BETWEEN_BASKETS * numbers + owners % DAYS_BETWEEN_BASKETS
    owners = owners + seed % 1000 * users  # each seed has users of its own
    columns: dict[str, torch.Tensor] = {
        "user": owners,
        "basket": owners * world.horizon + numbers,
        "time": days,
        "item": bought.items[present],
        "planted": bought.planted[present],
    }
    rows = pl.DataFrame({name: values.numpy() for name, values in columns.items()})
    return rows.with_columns(time=FIRST_DAY + pl.duration(days="time")).sort("user", "basket", "item")
