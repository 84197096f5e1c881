"""The time to a user's next visit on public purchase logs: the user model beside simpler forecasts.

pip install lifelines
python benchmarks/survival.py ta_feng.csv.zip transactions.parquet

A visit is a day with a purchase. Each forecast is fitted to the first 80% of the visits, and scored on the
gaps that follow the others, from what was known at each. The log's end censors them.
"""

import argparse

import numpy as np
import polars as pl
import torch
from lifelines import CoxPHFitter
from scipy.optimize import minimize
from torch.nn.functional import pad

from rlrecsys.cli.printing import show_comparison
from rlrecsys.data.dataset import Part, load_dataset
from rlrecsys.evaluation.results import Comparison
from rlrecsys.models.effects.fitting import fit_effects_model
from rlrecsys.models.effects.likelihood import Explanation
from rlrecsys.models.effects.log import VisitLog
from rlrecsys.models.user.config import UserModelConfig

DAYS, WEEK = torch.tensor([1.5, 3.5, 7.5, 14.5, 28.5]), 2


def visits_of(path: str) -> pl.DataFrame:
    day = pl.from_epoch((pl.col("time") // 86_400).cast(pl.Int32), "d")
    rows = load_dataset(path).table
    rows = rows.select("user", time=pl.col("time").dt.date() if rows["time"].dtype.is_temporal() else day)
    return rows.unique().sort("user", "time").with_columns(item=0)


def pasts(log: VisitLog) -> pl.DataFrame:
    """What a user's earlier visits say at each, and how its gap ends for one who sees the log's parts."""
    steps, day, user = log.dataset.sequences, pl.col("day"), "user"
    rows = pl.DataFrame({user: steps.step_users.numpy(), "day": steps.times.numpy() / 86_400})
    rows = rows.with_columns(count=pl.int_range(pl.len()).over(user), tenure=day - day.first().over(user))
    return rows.with_columns(
        last_gap=day.diff().over(user).fill_null(0),
        days=log.gaps.minimum(log.watched).numpy(),
        returned=log.gaps.isfinite().numpy(),
        known=(log.marked & (log.watched > 0)).numpy(),
    )


def own_rate(train: pl.DataFrame, test: pl.DataFrame) -> torch.Tensor:
    """Each user's visits over their days so far, under a gamma prior that is fitted by likelihood."""

    def loss(logs: np.ndarray) -> float:
        shape, rate = train["count"] + np.exp(logs[0]), train["tenure"] + np.exp(logs[1])
        hazards = (shape / (rate + train["days"])).log() * train["returned"]
        return (shape * (train["days"] / rate).log1p() - hazards).mean()

    prior = np.exp(minimize(loss, [0, 2], method="Nelder-Mead").x)
    shape, rate = (
        (test[name] + add).to_torch()[:, None] for name, add in zip(("count", "tenure"), prior, strict=True)
    )
    return (1 - (1 + DAYS / rate) ** -shape).float()


def cox(train: pl.DataFrame, test: pl.DataFrame) -> torch.Tensor:
    logs, first = (
        pl.col("count", "tenure", "last_gap").log1p(),
        (pl.col("count") == 0).cast(float).alias("first"),
    )
    fitted = CoxPHFitter().fit(train.select(logs, first, "days", "returned").to_pandas(), "days", "returned")
    staying_away = fitted.predict_survival_function(
        test.select(logs, first).to_pandas(), DAYS.floor().tolist()
    )
    return 1 - torch.tensor(staying_away.to_numpy()).float().T


@torch.no_grad()
def predicted(model, log: VisitLog) -> torch.Tensor:
    chances = torch.zeros(len(log.marked), len(DAYS))
    for histories in log.batches(8192):
        run = Explanation(model, histories)
        within = [run.back_within(days.expand(len(run.ends))) for days in DAYS]
        chances[histories.numbers[run.ends]] = torch.stack(within, 1)
    return chances


def scores(chances: torch.Tensor, gaps: torch.Tensor, watched: torch.Tensor) -> dict[str, torch.Tensor]:
    """The log-loss of the interval in which each gap ends, among those that were watched to their end."""
    seen, passed = torch.bucketize(watched, DAYS), torch.bucketize(gaps, DAYS)
    cumulative = pad(chances, (1, 0))
    before = cumulative.gather(1, seen.minimum(passed)[:, None])[:, 0]
    upto = pad(chances, (0, 1), value=1).gather(1, passed[:, None])[:, 0].where(passed < seen, 1)
    errors = chances[:, WEEK] - (passed <= WEEK).float()
    deciles = chances[:, WEEK].argsort().argsort() * 10 // len(errors)
    return {
        "log-loss": -(upto - before).clamp(min=1e-6).log(),
        "predicted − observed in a week": errors,
        "calibration error": (deciles.bincount(errors) / deciles.bincount()).abs()[deciles].float(),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="+")
    for path in parser.parse_args().logs:
        dataset = load_dataset(visits_of(path))
        everyone, config = torch.ones(len(dataset.users), dtype=torch.bool), UserModelConfig(memory=400)
        training, whole = (
            VisitLog(dataset, part, everyone, config.memory) for part in (Part.TRAIN, Part.TEST)
        )
        tested = (dataset.parts > Part.TRAIN) & (whole.watched > DAYS[WEEK])
        train, test = pasts(training).filter("known"), pasts(whole).filter(tested.numpy())
        model = fit_effects_model(training, config, 0, lambda done, note: None)
        forecasts = {
            "user model": predicted(model, whole)[tested],
            "Cox": cox(train, test),
            "own rate": own_rate(train, test),
        }
        rows = {
            name: scores(each, whole.gaps[tested], whole.watched[tested]) for name, each in forecasts.items()
        }
        users = dataset.sequences.step_users[tested]
        table = Comparison.of(path, "held-out", f"{len(users):,} visits.", rows, "Cox", users)
        show_comparison(table)
        print({name: f"{gain:+.4f}" for name, gain in table.gains.items()})
