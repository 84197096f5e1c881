import json

import polars as pl
import pytest
import torch

from rlrecsys.core.errors import InputError
from rlrecsys.data.features.categories import category_codes, category_columns
from rlrecsys.models.basket.purchases import Purchases
from tests.baskets.shops import baskets_of, listed, spelt


def steps_of(log, **options):
    dataset = baskets_of(log, **options)
    return spelt(dataset.sequences, dataset.encoder.items)


def test_a_day_is_a_basket_and_an_item_counts_once_in_it():
    times = [
        "2024-03-02 08:00",
        "2024-03-01 09:00",
        "2024-03-01 21:00",
        "2024-03-01 22:00",
        "2024-03-01 09:00",
    ]
    log = pl.DataFrame({"user": [1, 1, 1, 1, 2], "item": list("aabac"), "time": times})
    dataset = baskets_of(log)
    assert spelt(dataset.sequences, dataset.encoder.items) == [["a", "b"], ["a"], ["c"]]
    assert dataset.sequences.rewards.tolist() == [2, 1, 1, 1]
    assert dataset.summary()["baskets"] == 3


def test_a_basket_column_beats_the_day_and_its_blanks_fall_back_on_it():
    log = pl.DataFrame({"user": 1, "item": list("abcde"), "order_id": ["x", "y", "x", None, None]})
    assert steps_of(log.with_columns(time=pl.lit("2024-03-01"))) == [["a", "c"], ["b"], ["d", "e"]]


def test_times_that_only_count_make_a_basket_each():
    assert steps_of(pl.DataFrame({"user": 1, "item": list("abc"), "time": [7, 7, 8]})) == [["a", "b"], ["c"]]


def test_only_purchases_enter_a_basket():
    log = listed(ann="abc").with_columns(event=pl.Series(["view", "purchase", "cart"]))
    assert steps_of(log) == [["b"]]
    with pytest.raises(InputError, match="names no purchase"):
        baskets_of(log.filter(pl.col("event") != "purchase"))


def test_a_log_that_cannot_be_cut_into_baskets_is_refused():
    with pytest.raises(InputError, match="--column basket=NAME"):
        baskets_of(listed(ann="ab c").drop("basket"))


def test_repeats_are_allowed_and_a_log_without_times_is_split_by_user():
    dataset = baskets_of(listed(ann="a b c", bob="d e f"), split="time")
    assert dataset.repeats
    assert dataset.parts.tolist() == [0, 1, 2, 0, 1, 2]
    assert not baskets_of(listed(ann="a a"), repeats=False).repeats


@pytest.mark.parametrize("grouping", ["basket", "session", "time"])
def test_the_prepared_rows_read_back_as_the_same_baskets(grouping):
    dataset = baskets_of(listed(ann="ab ca b", bob="c ab").rename({"basket": grouping}))
    encoder = dataset.encoder
    assert spelt(encoder.encode(dataset.table).sequences, encoder.items) == spelt(
        dataset.sequences, encoder.items
    )


def test_purchases_are_the_same_from_a_log_and_from_a_history_however_large_the_basket():
    log = pl.DataFrame({"user": [1] * 123 + [2] * 2, "item": range(125), "time": [1] * 120 + [2, 2, 3, 1, 2]})
    sequences, steps = baskets_of(log).sequences, torch.tensor([0, 2, 4])
    direct = Purchases.before(sequences, steps, 5)
    served = Purchases.of(sequences.history(sequences.window(sequences.step_users[steps], steps, 5)))
    torch.testing.assert_close(vars(direct), vars(served), equal_nan=True)
    assert direct.present.sum(1).tolist() == [0, 122, 1]
    assert direct.basket_counts.tolist() == [0, 2, 1]


def test_lists_of_baskets_in_json(tmp_path):
    (file := tmp_path / "merged.json").write_text(
        json.dumps({"7": [[2, 1], [], [3]], "8": [["007"]]}, indent=1)
    )
    assert steps_of(file) == [["1", "2"], ["3"], ["007"]]
    file.write_text('{"7": [[1]], "8": [[1.5]]}')
    with pytest.raises(InputError, match="user '8': expected a list of baskets"):
        baskets_of(file)


def test_the_instacart_layout(tmp_path):
    files = {
        "orders": "order_id,user_id,eval_set,order_number,days_since_prior_order\n"
        "5,1,train,10,7.0\n6,1,prior,9,0.0\n7,1,prior,1,\n8,1,test,11,3.0\n",
        "order_products__prior": "order_id,product_id,reordered\n6,30,0\n7,10,0\n7,20,0\n",
        "order_products__train": "order_id,product_id,reordered\n5,10,1\n5,40,0\n",
        "products": "product_id,product_name,aisle_id\n10,Milk,1\n20,Tea,2\n30,Cream,1\n40,Coffee,2\n",
        "aisles": "aisle_id,aisle\n1,dairy\n2,drinks\n",
    }
    for name, text in files.items():
        (tmp_path / f"{name}.csv").write_text(text)
    dataset = baskets_of(tmp_path, items=tmp_path / "products.csv", split="time", held_out=0)
    assert spelt(dataset.sequences, dataset.encoder.items) == [["10", "20"], ["30"], ["10", "40"]]
    assert dataset.sequences.times.tolist() == [0, 0, 7 * 86_400]
    assert category_columns(dataset) == ["aisle_id"]
    assert category_codes(dataset, ["aisle_id"]).flatten().tolist() == [1, 2, 1, 2]
