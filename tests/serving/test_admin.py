import shutil

import polars as pl
import pytest

import rlrecsys
from rlrecsys.bundle.storage import load
from rlrecsys.core.errors import InputError
from rlrecsys.serving.options import ServeOptions
from tests.bundle.runs import make_run, shop_log
from tests.serving.sites import ADMIN_KEY, items

API_KEY = "the-key-of-the-site"


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


@pytest.fixture
def other_run(tmp_path):
    return make_run(tmp_path / "other", shop_log(), algo="popular")


@pytest.mark.parametrize("options", [{}, {"explore": 1, "cache": "time"}])
def test_a_blocked_item_vanishes_from_every_path_at_once(start, store, options):
    one, other = start(store=store, **options), start(store=store, **options)
    bodies = [
        {"user": 3},
        {"user": "new"},
        {"history": [2]},
        {"user": 3, "candidates": [5, 6], "page": "cart"},
    ]

    def shown(site):
        replies = site.ok("/recommend/bulk", requests=[body | {"k": 40} for body in bodies])["replies"]
        return [5 in items(reply) for reply in replies]

    assert shown(other) == [True] * 4
    assert one.admin("block", items=[5, "unheard of"], reason="broken")["blocked"]["5"] == "broken"
    assert shown(other) == shown(one) == [False] * 4
    one.admin("unblock", items=["5"])
    assert shown(other) == [True] * 4


def test_a_new_item_is_offered_on_every_replica(start, store):
    one, other = start(store=store), start(store=store)
    rows = [{"item": 77, "title": "New"}, {"item": 78, "available_from": "2999-01-01"}, {"item": 1}]
    assert one.admin("items", items=rows) == {"added": ["77", "78"], "known": ["1"]}
    assert (
        other.caught_up().slate(user=1, candidates=[77, 78]) == one.slate(user="new", candidates=[77]) == [77]
    )
    for bad in ({"title": "no id"}, {"item": 79, "available_from": "soon"}):
        assert one.post("/admin/items", json={"items": [bad]}, headers=bearer(ADMIN_KEY)).status_code == 422
    assert one.get("/admin/status", headers=bearer(ADMIN_KEY)).json()["added_items"] == 2


def test_swap_rollback_and_restart(start, store, run, other_run):
    one, other = start(store=store), start(store=store)
    old, new = load(run).model, load(other_run).model
    before = one.ask(user=1)
    one.admin("swap", run=str(other_run))
    assert [site.ask(user=1)["model"] for site in (one, other.caught_up(), start(store=store))] == [new] * 3
    assert other.tell(impression=before["impression"], item=items(before)[0]) is False
    other.admin("rollback")
    assert [site.ask(user=1)["model"] for site in (other, one.caught_up())] == [old] * 2
    for action, body in [("rollback", {}), ("swap", {"run": str(run / "absent")})]:
        assert one.post(f"/admin/{action}", json=body, headers=bearer(ADMIN_KEY)).status_code == 422
    assert start(other_run, store=store).ask(user=1)["model"] == new


def test_a_restart_comes_up_when_the_swapped_in_run_has_gone(site, start, run, other_run):
    site.admin("swap", run=str(other_run))
    shutil.rmtree(other_run)
    restarted = start()
    assert restarted.ask(user=1)["model"] == load(run).model
    assert "not a run" in restarted.get("/admin/status", headers=bearer(ADMIN_KEY)).json()["failure"]


def test_a_split_keeps_each_user_on_one_side(site, run, other_run):
    def challenged():
        replies = site.ok("/recommend/bulk", requests=[{"user": user} for user in range(256)])["replies"]
        return [reply["model"] == challenger for reply in replies]

    challenger = load(other_run).model
    site.admin("split", run=str(other_run), share=0.25)
    sides = challenged()
    assert 40 < sum(sides) < 90
    assert challenged() == sides
    assert rlrecsys.export(run, wait_minutes=0).log["model"].n_unique() == 2
    site.admin("end-split")
    assert not any(challenged())


def test_an_erased_user_is_a_stranger_everywhere(start, store, run):
    one, other = start(store=store, cache="time"), start(store=store, cache="time")
    model, neighbour = load(run).model, other.slate(user=6)
    reply = other.ask(user=7, page="a-page-of-their-own")
    one.tell(impression=reply["impression"], item=items(reply)[0])
    assert one.admin("erase", user=7) == {"rows": 2, "files_left": []}
    assert rlrecsys.export(run, store=store, wait_minutes=0).log["user"].unique().to_list() == ["6"]
    assert [site.ask(user=7)["fallback"] for site in (one, other)] == [True, True]
    assert other.slate(user=7, history=[1]) == other.slate(history=[1])
    assert (other.slate(user=6), load(run).model) == (neighbour, model)
    for path in (run / "histories.parquet", run / "seen.parquet", run / "bundle/user_features.parquet"):
        assert set(pl.read_parquet(path)["user"].cast(int)) == set(range(30)) - {7}
    assert not any(b"a-page-of-their-own" in path.read_bytes() for path in run.parent.glob("store.sqlite*"))


def test_keys(start):
    site = start(api_key=API_KEY)

    def statuses(method, path):
        keys = [{}, bearer("wrong"), bearer(API_KEY), bearer(ADMIN_KEY)]
        return [site.request(method, path, json={"user": 1}, headers=key).status_code for key in keys]

    for method, path in [
        ("POST", "/recommend"),
        ("GET", "/metrics"),
        ("GET", "/visitors"),
        ("GET", "/trends"),
    ]:
        assert statuses(method, path) == [401, 401, 200, 200]
    assert statuses("GET", "/health") == statuses("GET", "/") == [200] * 4
    assert statuses("POST", "/admin/erase") == [401, 401, 401, 200]


def test_without_keys_administration_is_off_and_other_sites_are_refused(start):
    site = start(admin_key=None)
    assert site.post("/admin/rollback", headers=bearer(ADMIN_KEY)).status_code == 403
    headers = [{"Origin": "http://localhost:3000"}, {"Origin": "http://shop.test"}, {"Host": "shop.test"}]
    assert [site.post("/recommend", json={"user": 1}, headers=h).status_code for h in headers] == [
        200,
        403,
        403,
    ]


def test_weak_or_shared_keys_are_refused_without_being_shown(run, monkeypatch):
    for api_key, message in [("short-secret", "16 or more"), (ADMIN_KEY, "must differ")]:
        monkeypatch.setenv("RLRECSYS_API_KEY", api_key)
        with pytest.raises(InputError, match=message) as refusal:
            ServeOptions.parse({"run": run, "admin_key": ADMIN_KEY})
        assert api_key not in str(refusal.value)
