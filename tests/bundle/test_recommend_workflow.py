from functools import partial

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from rlrecsys.bundle.storage import load
from rlrecsys.core.errors import InputError
from rlrecsys.workflows.recommend import recommend
from tests.bundle.runs import film_log, make_run

read_text = partial(pl.read_csv, infer_schema=False)
READERS = {
    "csv": read_text,
    "tsv": partial(read_text, separator="\t"),
    "jsonl": pl.read_ndjson,
    "parquet": pl.read_parquet,
}


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "logs").mkdir()
    film_log().write_csv("logs/log.csv")
    return make_run(tmp_path / "run", "logs/log.csv")


@pytest.mark.parametrize("suffix", READERS)
def test_the_suffix_picks_the_format(run, suffix):
    slates = recommend(run, "logs/log.csv", 3, f"new/slates.{suffix}")
    assert_frame_equal(slates, load(run).recommend(film_log(), 3))
    assert_frame_equal(READERS[suffix](f"new/slates.{suffix}").cast(slates.schema), slates)


@pytest.mark.parametrize(
    ("log", "out", "message"),
    [
        ("logs/log.csv", "logs/../logs/log.csv", "part of the input"),
        ("logs", "logs/log.csv", "part of the input"),
        ("logs/*.csv", "logs/log.csv", "part of the input"),
        ("logs", "run/histories.parquet", "part of the input"),
        ("logs", "run/seen.parquet", "part of the input"),
        ("logs", "slates.xlsx", "must end in"),
        ("absent.csv", "slates.csv", "no such file"),
    ],
)
def test_a_refusal_changes_no_file(run, tmp_path, log, out, message):
    def files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    before = files()
    with pytest.raises(InputError, match=message):
        recommend(run, log, 3, out)
    assert files() == before


def test_a_failed_write_leaves_nothing(run, tmp_path):
    (tmp_path / "out" / "slates.csv").mkdir(parents=True)
    with pytest.raises(InputError, match="cannot be written"):
        recommend(run, "logs", 3, "out/slates.csv")
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["slates.csv"]
