"""What happens to a run on baskets once more purchases arrive."""

import pytest

import rlrecsys
from rlrecsys.workflows.keep_fresh import keep_fresh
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


@pytest.mark.parametrize("grouping", ["basket", "session"])
def test_without_times_a_new_basket_keeps_what_it_repeats(grouping, tmp_path):
    run = trained(LOG.rename({"basket": grouping}), tmp_path)
    longer = listed(ann="me me me mx", bob="xy xy xy xy").rename({"basket": grouping})
    assert rlrecsys.evaluate(run, longer).data["rows_seen_in_training"] == len(LOG)
    assert rlrecsys.retrain(run, tmp_path / "next", longer).data["new_rows"] == 4
    assert counted(Site(tmp_path / "next").ask(user="ann")) == {"m": 4, "e": 3, "x": 1, "y": 0}


def test_baskets_by_session_stay_apart_once_feedback_brings_times(tmp_path):
    Site(run := trained(LOG.rename({"basket": "session"}), tmp_path)).tell(user="ann", item="x")
    rlrecsys.retrain(run, tmp_path / "next", wait_minutes=0)
    assert counted(Site(tmp_path / "next").ask(user="bob", k=2)) == {"x": 3, "y": 3}


def test_a_history_of_empty_baskets_is_a_new_visitor(tmp_path):
    assert Site(trained(LOG, tmp_path)).ask(history=[[]])["fallback"]


def test_watching_without_ab_tests_is_refused_since_it_could_never_swap(tmp_path):
    Site(run := trained(LOG, tmp_path), explore=0.1).tell(user="ann", item="x")
    with pytest.raises(rlrecsys.InputError, match="--trial"):
        next(keep_fresh(run, after_events=1, wait_minutes=0))
