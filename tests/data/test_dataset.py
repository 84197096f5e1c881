import json
import subprocess
import sys

import polars as pl
import pytest
import torch

from rlrecsys.core.errors import InputError
from rlrecsys.data.dataset import load_dataset
from rlrecsys.data.features.matrix import describe
from rlrecsys.data.options import DataOptions
from rlrecsys.workflows.inspect import inspect
from tests.data.logs import cells, load

LISTS = "user item impression click / 1 a i 1 / 1 b i 1 / 1 c j 0 / 1 d j 1 / 1 e k 0"


def with_catalogue(tmp_path, columns, log="user item / 1 0 / 1 1"):
    catalogue = pl.DataFrame(columns)
    catalogue = catalogue if "item" in catalogue else catalogue.with_row_index("item")
    catalogue.write_parquet(tmp_path / "items.parquet")
    return load(log, items=tmp_path / "items.parquet")


def test_what_the_lists_are_like():
    lists, films = load(LISTS), load("user item / 1 a / 2 a")
    assert (lists.has_impressions, lists.several_clicks, lists.slate_size) == (True, True, 2)
    assert (films.has_impressions, films.several_clicks, films.slate_size) == (False, False, None)


@pytest.mark.parametrize(
    ("log", "option", "repeats"),
    [
        ("user item / 1 film / 2 film", None, False),
        ("user item / 1 milk / 1 milk", None, True),
        ("user item / 1 milk / 1 milk", False, False),
        ("user item click / 1 a 1 / 1 a 0", None, False),
    ],
)
def test_repeats_follow_the_log_unless_the_user_says(log, option, repeats):
    assert load(log, repeats=option).repeats is repeats


def test_inspect_reports_what_it_used_and_what_it_did_not():
    summary = inspect(cells("Buyer productId reward dwell colour / 1 a 2 5 red"), columns={"user": "buyer"})
    assert json.loads(json.dumps(summary)) == summary
    assert (summary["rows"], summary["users"], summary["items"]) == (1, 1, 1)
    assert summary["columns"] == {"user": "Buyer", "item": "productId", "reward": "reward"}
    assert summary["unused_columns"] == ["dwell", "colour"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": {"usr": "x"}}, "did you mean 'user'"),
        ({"columns": {"time": "when"}}, "no column 'when'.*--column time=when"),
        ({"context": ["device"]}, "no column 'device'.*--context"),
        ({"date_format": "european"}, "--date-format takes day-first"),
        ({"gap_minute": 3}, "did you mean 'gap_minutes'"),
    ],
)
def test_a_mistaken_option_is_named(options, message):
    with pytest.raises(InputError, match=message):
        inspect(cells(LISTS), **options)


def test_options_import_neither_torch_nor_polars():
    code = "import sys, rlrecsys.data.options; sys.exit('torch' in sys.modules or 'polars' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_each_kind_of_catalogue_column_becomes_finite_features(tmp_path):
    dataset = with_catalogue(
        tmp_path,
        {
            "price": [1e4, 1e4 + 2, None, 1e4, 1e4 + 2, 1e4 + 1],
            "constant": [0.1] * 6,
            "year": ["1990", "1991", "1992", "1993", "1994", "unknown"],
            "brand_id": [1, 2, 1, 2, 1, None],
            "genres": ["Action|Comedy", "Comedy", None, "Action", "Drama", "Drama"],
            "tags": [["x"], ["x", "y"], None, [], ["y"], ["z"]],
            "title": ["red shoe", "blue shoe", "red hat", None, "blue hat", "old map"],
            "released": ["2020-01-01", "2021-01-01", None, None, None, None],
            "embedding": [[1.0, 0.0], [0.0, 1.0], None, [1.0, 1.0], [0.0, 0.0], [0.5, 0.5]],
            "url": list("abcdef"),
            "restocked": ["31 Jan 2024", "2 Feb 2024", "Mar 3, 2024", None, None, None],
        },
    )
    kinds = [kind.partition(",")[0] for kind in dataset.summary()["item_columns"].values()]
    assert kinds == [
        *("number", "unused", "number", "category", "categories"),
        *("categories", "text", "date", "vector", "unused", "date"),
    ]
    assert "1 such as 'unknown'" in dataset.summary()["item_columns"]["year"]
    assert dataset.item_features.isfinite().all()
    assert dataset.item_features[:3, 0].tolist() == pytest.approx([-1.118, 1.118, 0], abs=1e-3)


def test_features_have_a_bounded_width(tmp_path):
    columns = {f"kind {n}": [f"k{row % (30 + n)}" for row in range(200)] for n in range(6)}
    assert with_catalogue(tmp_path, columns).item_features.shape == (200, 128)


def test_catalogue_items_follow_those_of_training(tmp_path):
    log = pl.DataFrame({"user": 1, "item": [9, 5]})
    dataset = with_catalogue(tmp_path, {"item": ["1", "9"], "price": [10, 30]}, log)
    assert (dataset.encoder.items.to_list(), dataset.trained_items) == ([5, 9, 1], 2)
    assert dataset.item_features.tolist() == [[0], [1], [-1]]
    assert dataset.summary()["items_not_in_catalogue"] == 1
    assert dataset.encoder.available(torch.zeros(1)) is None
    assert with_catalogue(tmp_path, {"item": ["01", "9"]}, log).encoder.items.to_list() == ["5", "9", "01"]


def test_availability_includes_its_last_day(tmp_path):
    columns = {"available_from": ["1970-01-02", None], "available_until": ["1970-01-02", None]}
    encoder = with_catalogue(tmp_path, columns).encoder
    available = encoder.available(torch.tensor([0.5, 1.5, 2.5]).double() * 86_400)
    assert available.tolist() == [[False, True], [True, True], [False, True]]


@pytest.mark.parametrize(
    ("ids", "message"), [(["0", "1", "0"], "row 3: '0' is listed twice"), (["00"], "has no id of the log")]
)
def test_a_catalogue_that_does_not_fit_is_refused(tmp_path, ids, message):
    with pytest.raises(InputError, match=message):
        with_catalogue(tmp_path, {"item": ids})


@pytest.mark.parametrize(
    ("spelt", "option", "numbers"),
    [
        (["1,200", "35", "2,500"], {"decimal": "."}, [1200, 35, 2500]),
        (["1.200", "35", "2.500"], {"decimal": ","}, [1200, 35, 2500]),
        (["01/02/2024", "03/02/2024", "09/02/2024"], {"date_format": "day-first"}, [1, 3, 9]),
    ],
)
def test_a_feature_with_two_readings_waits_for_its_option(tmp_path, spelt, option, numbers):
    expected = with_catalogue(tmp_path, {"x": numbers}).item_features
    with pytest.raises(InputError, match=r"items.parquet: column 'x': .*(data.decimal|--date-format)"):
        with_catalogue(tmp_path, {"x": spelt})
    settled = load("user item / 1 0 / 1 1", items=tmp_path / "items.parquet", **option)
    assert torch.allclose(settled.item_features, expected)
    assert describe(pl.DataFrame({"x": spelt * 2}), DataOptions())[1] == {"x": "category"}  # after training


def test_context_with_two_readings_is_refused():
    with pytest.raises(InputError, match=r"column 'cart': '1,200'.*data.decimal"):
        load("user item cart / 1 a 1,200 / 1 b 35", context=["cart"])


def test_a_stray_word_among_decimal_commas_is_a_blank(tmp_path):
    commas = with_catalogue(tmp_path, {"price": ["1,5", "2,25", "4", "9,5", "3", "ask"]})
    points = with_catalogue(tmp_path, {"price": [1.5, 2.25, 4, 9.5, 3, None]})
    assert torch.equal(commas.item_features, points.item_features)


def test_a_column_option_may_name_the_catalogues_id(tmp_path):
    pl.DataFrame({"product": ["hat", "map"], "code": ["a", "b"]}).write_csv(path := tmp_path / "items.csv")
    assert load("user item / 1 a", items=path, columns={"item": "code"}).encoder.items.to_list() == ["a", "b"]
    with pytest.raises(InputError, match=r"neither .* has a column 'cod'"):
        load("user item / 1 a", items=path, columns={"item": "cod"})


def test_instacarts_files_in_any_letter_case(tmp_path):
    (tmp_path / "Orders.csv").write_text(
        "Order ID,User ID,Order Number,Days Since Prior Order\n5,1,2,7\n6,1,1,"
    )
    (tmp_path / "Order Products.csv").write_text("ORDER_ID,PRODUCT_ID\n5,a\n6,b\n")
    table = load_dataset(tmp_path, DataOptions(baskets=True)).table
    assert table.select("item", "time").rows() == [("b", 0), ("a", 7 * 86_400)]
