"""The routes that the console reads."""

from pathlib import Path
from zipfile import ZipFile

import polars as pl
import pytest

from tests.bundle.runs import catalogue, film_log, make_run, shop_log
from tests.serving.sites import ADMIN_KEY, items


@pytest.fixture
def shop(start, tmp_path):
    titles = pl.format("Lamp {} (.*)", "item")
    catalogue().with_columns(title=titles).write_parquet(tmp_path / "items.parquet")
    return start(make_run(tmp_path / "shop", shop_log(), items=tmp_path / "items.parquet", repeats=False))


def test_an_item_without_a_title_goes_by_its_id(start, tmp_path):
    named = pl.DataFrame({"item": ["001", "002"], "brand name": ["x", "y"], "Title (en)": ["One", None]})
    named.write_csv(tmp_path / "items.csv")
    site = start(make_run(tmp_path / "titled", film_log(), items=tmp_path / "items.csv"))
    assert site.ok("/titles", items=["002", "new", "001", 7])["titles"] == ["002", "new", "One", "7"]
    assert site.ok("/titles", items=[])["titles"] == []


@pytest.mark.parametrize("user", [7, "new"])
def test_a_preview_stores_nothing_and_is_the_list_that_real_clicks_would_give(site, user):
    before = site.ok("/preview", user=user)
    clicks = items(before)[:2]
    supposed = site.ok("/preview", user=user, clicks=clicks, explain=True)
    assert site.service.store.time_range() is None
    assert [event["item"] for event in supposed["history"][:2]] == [str(item) for item in clicks[::-1]]

    assert site.slate(user=user) == items(before) != items(supposed)
    for item in clicks:
        site.tell(user=user, item=item, click=1)
    assert site.slate(user=user) == items(supposed)


def test_an_erased_user_has_no_history(site):
    assert site.ok("/preview", user=7)["history"]
    site.admin("erase", user=7)
    assert site.ok("/preview", user=7)["history"] == []


def test_a_search_takes_words_as_they_are_and_keeps_to_the_filter(shop):
    def found(text, **more):
        return [entry["item"] for entry in shop.ok("/search", text=text, k=99, **more)["items"]]

    assert len(found("")) == len(found("(.*) LAMP")) == 40
    assert found("l.mp") == []
    assert found("3")[0] == "3"
    assert sorted(found("lamp 3", filter={"brand": "d"})) == ["23", "3", "31", "35", "39"]
    shop.admin("block", items=[3])
    first = shop.ok("/search", text="3", k=1)
    assert (first["count"], first["items"][0]["blocked"], first["items"][0]["cells"]["brand"]) == (
        13,
        True,
        "d",
    )
    assert shop.post("/search", json={"filter": {"colour": "red"}}).status_code == 422


def test_trends_of_a_small_store_cover_all_its_lists(start, tmp_path):
    site, shown = start(make_run(tmp_path / "films", film_log(items=200))), set()
    for clicks in range(13):
        reply = site.ask(user="new", k=3)
        shown |= set(items(reply))
        if clicks < 12:
            site.tell(impression=reply["impression"], item=items(reply)[0], click=1)
    periods, encoder = site.get("/trends").json(), site.service.models.current.trained.encoder
    assert [period["reward"] for period in periods] == pytest.approx([1] * 13)
    assert periods[0]["coverage"] < periods[-1]["coverage"] == len(shown) / len(encoder.items)


def test_an_ab_test_counts_what_followed_the_split(site, tmp_path):
    def standing():
        return site.get("/admin/ab-test", headers={"Authorization": f"Bearer {ADMIN_KEY}"})

    def visit(clicks_by_model):
        replies = site.ok("/recommend/bulk", requests=[{"user": f"u{n}"} for n in range(200)])["replies"]
        for place in range(2):
            keen = [reply for reply in replies if clicks_by_model(reply["model"]) > place]
            site.ok(
                "/feedback/bulk",
                feedback=[{"impression": r["impression"], "item": items(r)[place]} for r in keen],
            )

    assert standing().status_code == 404
    visit(lambda model: 2)
    site.admin("split", run=str(make_run(tmp_path / "other", shop_log(), "popular")), share=0.5)
    assert "served no list" in standing().json()["gate"]["reason"]
    visit(lambda model: 1 + model.startswith("popular"))
    found = standing().json()
    assert (found["gate"]["verdict"], sum(found["lists"].values())) == ("better", 200)
    assert found["gate"]["share"]["mean"] == pytest.approx(1)


def test_the_console_reads_released_runs_of_every_task(start, tmp_path):
    with ZipFile(Path(__file__).parents[1] / "bundle/format_1_defaults.zip") as archive:
        archive.extractall(tmp_path / "released")
    folders = [path.parent for path in (tmp_path / "released").glob("*/bundle")]
    assert len(folders) >= 3
    for site in map(start, folders):
        request = {
            "user": site.get("/visitors").json()[0],
            "page": next(iter(site.get("/overview").json()["pages"]), None),
        }
        item = site.ok("/search")["items"][5]["item"]
        before, after = (
            site.ok("/preview", clicks=clicks, explain=True, **request) for clicks in ([], [item])
        )
        assert (items(before), after["history"][0]["item"]) == (site.slate(**request), item)
        assert site.get("/trends").json()[-1]["lists"] >= 1
