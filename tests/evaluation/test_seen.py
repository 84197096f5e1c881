"""Rows that training saw are never scored, and never learned from twice."""

import polars as pl
import pytest

import rlrecsys
from tests.quick import quick_settings


def days(numbers):
    """Each day, everyone is shown two items and buys the second a minute after the first."""
    rows = [
        (user, f"{user} {day}", (user + slot) % 5, 1_700_000_000 + 86_400 * day + 60 * slot)
        for user in range(10)
        for day in numbers
        for slot in range(2)
    ]
    return pl.DataFrame(rows, ["user", "impression", "item", "time"], orient="row").with_columns(click=1)


@pytest.mark.parametrize("algo", ["frequency", "popular"])
def test_the_later_rows_of_a_last_step_were_seen_too(algo, tmp_path):
    log, later, run = days(range(5)).with_columns(session="impression"), days([5]), tmp_path / "run"
    log.write_csv(tmp_path / "log.csv")
    settings = quick_settings(algo) if algo == "popular" else {}
    rlrecsys.train(tmp_path / "log.csv", run, algo=algo, settings=settings)
    with pytest.raises(rlrecsys.InputError, match="Of 100 rows, training saw 100"):
        rlrecsys.evaluate(run, log)
    rlrecsys.retrain(run, tmp_path / "next", later)
    with pytest.raises(rlrecsys.InputError, match="every row of this log already"):
        rlrecsys.retrain(tmp_path / "next", tmp_path / "again", later)
