"""Writing a log from a world whose truth is known."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

import polars as pl
import torch

from rlrecsys.core.errors import InputError
from rlrecsys.core.observation import NO_ITEM
from rlrecsys.core.seeding import derive_seed
from rlrecsys.data.io.writing import check_destination, write_table
from rlrecsys.envs.registry import make_world
from rlrecsys.envs.synthetic.noisy_baskets import NoisyBaskets
from rlrecsys.envs.world import World
from rlrecsys.evaluation.rollouts import RolloutStep, play
from rlrecsys.tasks.purchase_log import purchase_log

FIRST_VISIT = datetime(2025, 1, 1)
SECONDS_BETWEEN_VISITS = 60
SECONDS_BETWEEN_SLATES = 20
MAX_VISITS = 3_000_000
"""About as many rows as the longest log that can be evaluated on."""
VISITS_AT_ONCE = 100_000


def simulate(
    env: str | Path | Mapping[str, Any] = "shop",
    out: str | Path | None = None,
    *,
    visits: int = 20_000,
    noise: float = 1.0,
    seed: int = 0,
) -> pl.DataFrame:
    """Return a log of `visits` users of the world `env`, with their later visits if they return.

    The logging policy samples the likeliest clicks at the temperature `noise`.
    In a world of baskets, a visit is one basket.
    """
    if not 1 <= visits <= MAX_VISITS or noise < 0 or seed < 0:
        raise InputError(f"visits must be from 1 to {MAX_VISITS:,}, and noise and seed at least 0.")
    if out is not None:
        check_destination(out)
    world = make_world(env)
    log = (
        purchase_log(world, visits, seed)
        if isinstance(world, NoisyBaskets)
        else _shown(world, visits, noise, seed)
    )
    if out is not None:
        write_table(log, out)
    return log


def _shown(world: World, visits: int, noise: float, seed: int) -> pl.DataFrame:
    rows = pl.concat(_played(world, visits, noise, seed))
    # Each seed has users of its own, who come after those of the seed before.
    rows = rows.with_columns(pl.col("user") + seed % 1000 * visits)
    seconds = pl.col("user") * SECONDS_BETWEEN_VISITS + pl.col("step").cast(pl.Int64) * SECONDS_BETWEEN_SLATES
    session = pl.col("user")
    if "day" in rows:
        seconds, session = (86_400 * pl.col("day")).round().cast(pl.Int64), session * world.horizon
        session += pl.col("ends").cum_sum().shift(fill_value=0).over("user")
        # A log ends on one day for everyone, which cuts some users off.
        rows = rows.filter(pl.col("day") <= pl.col("day").filter(step=0).max())
    return (
        rows.filter(pl.col("item") != NO_ITEM)
        .sort("user", "step", "position")
        .select(
            "user",
            session.alias("session"),
            (FIRST_VISIT + pl.duration(seconds=seconds)).alias("time"),
            pl.struct("user", "step").rle_id().alias("impression"),
            pl.exclude("user", "step", "day", "ends"),
        )
    )


def _played(world: World, visits: int, noise: float, seed: int) -> Iterator[pl.DataFrame]:
    """Users come in groups, since each needs a score for every item."""
    for first in range(0, visits, VISITS_AT_ONCE):
        users, draws = min(VISITS_AT_ONCE, visits - first), derive_seed(seed, first) if first else seed
        for step, turn in enumerate(play(world, world.logging_policy(noise), users, draws)):
            yield _rows(turn, list(world.pages)).with_columns(pl.col("user") + first, step=step)


def _rows(turn: RolloutStep, pages: list[str]) -> pl.DataFrame:
    users, slots = turn.response.items.shape
    columns = {
        "user": turn.users.repeat_interleave(slots),
        "position": torch.arange(1, slots + 1).repeat(users),
        "item": turn.response.items,
        "click": turn.response.clicks.byte(),
        "reward": turn.response.rewards,
        "conditional_propensity": turn.slates.propensities,
    }
    if turn.clock is not None:
        columns["day"] = turn.clock.repeat_interleave(slots)
        columns["ends"] = turn.response.as_history().ends & (torch.arange(slots) == slots - 1)
    rows = pl.DataFrame({name: values.flatten().numpy() for name, values in columns.items()})
    if turn.pages is None:
        return rows
    return rows.with_columns(page=pl.Series(pages).gather(turn.pages.repeat_interleave(slots).numpy()))
