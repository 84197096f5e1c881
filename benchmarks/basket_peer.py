"""A gradient-boosted re-ranker for the next basket, written apart from the product. Needs lightgbm."""

import polars as pl
import torch

from rlrecsys.data.dataset import Dataset, Part

POPULAR, DECAYS = 40, (0.5, 0.9)


def candidates(rows: pl.DataFrame, part: Part) -> pl.DataFrame:
    """Each user's own items and the most popular, before their basket in `part`, and whether it held them."""
    past = rows.filter(pl.col("part") < part).with_columns(
        age=pl.col("step").max().over("user") - pl.col("step")
    )
    own = past.group_by("user", "item").agg(
        *((decay ** pl.col("age")).sum().alias(f"decayed {decay}") for decay in DECAYS),
        count=pl.len(),
        age=pl.col("age").min(),
    )
    items = own.group_by("item").agg(
        popularity=pl.col("count").sum() / len(past),
        lately=pl.col(f"decayed {DECAYS[0]}").sum() / past["user"].n_unique(),
        repeat_rate=1 - pl.len() / pl.col("count").sum(),
    )
    users = past.group_by("user").agg(
        baskets=pl.col("step").n_unique(), size=pl.len() / pl.col("step").n_unique()
    )
    popular = users.join(items.sort("popularity", "item").tail(POPULAR), how="cross")
    bought = rows.filter(part=part).select("user", "item", bought=1)
    return (
        pl.concat([own.select("user", "item"), popular.select("user", "item")])
        .unique()
        .join(bought, on="user", how="semi")
        .join(own, on=["user", "item"], how="left")
        .join(items, on="item")
        .join(users, on="user")
        .join(bought, on=["user", "item"], how="left")
        .with_columns(pl.col("bought").fill_null(0), share=pl.col("count") / pl.col("baskets"))
        .sort("user", "item")
    )


def boosted_lists(dataset: Dataset, k: int, seed: int) -> torch.Tensor:
    """For each user with a test basket, in order [U, k]. It learns from their second-last baskets."""
    from lightgbm import LGBMClassifier

    log, steps = dataset.sequences, dataset.sequences.row_steps
    columns = {"user": log.step_users[steps], "step": steps, "item": log.items, "part": dataset.parts[steps]}
    rows = pl.DataFrame({name: values.numpy() for name, values in columns.items()})
    training, test = candidates(rows, Part.VALIDATION), candidates(rows, Part.TEST)
    features = pl.exclude("user", "item", "bought")
    model = LGBMClassifier(
        n_estimators=200, learning_rate=0.04, min_child_samples=100, random_state=seed, verbose=-1
    )
    model.fit(training.select(features).to_numpy(), training["bought"].to_numpy())
    chances = model.booster_.predict(test.select(features).to_numpy())
    ranked = test.with_columns(chance=chances).sort("user", "chance", descending=[False, True])
    return ranked.group_by("user", maintain_order=True).head(k)["item"].to_torch().view(-1, k)
