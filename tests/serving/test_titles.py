import polars as pl

from tests.bundle.runs import film_log, make_run


def test_an_item_without_a_title_goes_by_its_id(start, tmp_path):
    catalogue = pl.DataFrame({"item": ["001", "002"], "brand name": ["x", "y"], "Title (en)": ["One", None]})
    catalogue.write_csv(tmp_path / "items.csv")
    site = start(make_run(tmp_path / "titled", film_log(), items=tmp_path / "items.csv"))
    assert site.ok("/titles", items=["002", "new", "001", 7])["titles"] == ["002", "new", "One", "7"]
    assert site.ok("/titles", items=[])["titles"] == []
