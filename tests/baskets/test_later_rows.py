"""What happens to a run on baskets once more purchases arrive."""

import polars as pl
import pytest

import rlrecsys
from tests.baskets.shops import listed
from tests.serving.sites import Site

LOG = listed(ann="me me me", bob="xy xy xy")


def trained(log, folder):
    log.write_csv(folder / "log.csv")
    rlrecsys.train(folder / "log.csv", folder / "run", algo="frequency")
    return folder / "run"


def counted(reply):
    """The frequency baseline scores an item by the baskets that hold it."""
    return {slot["item"]: int(slot["score"]) for slot in reply["items"]}


def test_feedback_that_was_retrained_on_counts_once(tmp_path):
    site = Site(run := trained(LOG, tmp_path))
    for item in "xy":
        site.tell(user="ann", item=item)
    rlrecsys.retrain(run, tmp_path / "next", wait_minutes=0)
    site.admin("swap", run=str(tmp_path / "next"))
    assert counted(site.ask(user="ann")) == {"m": 3, "e": 3, "x": 1, "y": 1}
