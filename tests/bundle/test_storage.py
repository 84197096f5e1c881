import json
import shutil
from contextlib import suppress

import pytest
import torch
from polars.testing import assert_frame_equal

from rlrecsys.bundle.storage import load, load_bundle, open_histories, save_bundle
from rlrecsys.core.errors import InputError
from rlrecsys.data.dataset import load_dataset
from rlrecsys.inference.recommender import Recommender
from rlrecsys.recommenders.registry import build_policy
from tests.bundle.runs import film_log, lists, make_run, seeded_policy, shop_log

FILMS = film_log()


@pytest.fixture
def run(tmp_path):
    return make_run(tmp_path / "run", FILMS)


def test_a_moved_run_answers_like_the_policy_in_memory(run, tmp_path):
    dataset = load_dataset(FILMS)
    moved = shutil.move(run, tmp_path / "moved [1]")
    expected = Recommender(seeded_policy(dataset), dataset.encoder).recommend(FILMS)
    assert_frame_equal(load(moved).recommend(FILMS), expected)


def test_no_file_is_a_pickle(run):
    assert {path.suffix for path in run.rglob("*.*")} == {".json", ".safetensors", ".parquet"}


def test_loading_leaves_the_random_stream_alone(run):
    before = torch.get_rng_state()
    load(run)
    assert torch.equal(torch.get_rng_state(), before)


def test_without_histories_everyone_is_new(run):
    (run / "histories.parquet").unlink()
    slates = lists(load(run).recommend(users=["u5", "new"]))
    assert slates["u5"] == slates["new"]


@pytest.mark.parametrize("name", ["manifest.json", "policy.safetensors", "encoder.json", "items.parquet"])
def test_a_cut_or_missing_file_is_reported(run, name):
    path = run / "bundle" / name
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match="damaged"):
        load(run)
    path.unlink()
    with pytest.raises(InputError, match=name):
        load(run)


def test_damaged_histories_are_reported(run):
    (run / "histories.parquet").write_bytes(b"PAR1")
    with pytest.raises(InputError, match=r"histories\.parquet: damaged"):
        load(run)


def test_a_loaded_run_keeps_the_histories_that_it_found(run):
    expected, recommender = load(run).recommend(), load(run)
    (run / "histories.parquet").unlink()
    assert len(expected)
    assert recommender.recommend().equals(expected)


def test_a_newer_format_asks_for_an_upgrade(run):
    (run / "bundle" / "manifest.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(InputError, match=r"format 99.*Upgrade"):
        load(run)


def test_an_unservable_run_loads_but_does_not_recommend(tmp_path):
    policy = build_policy({"algo": "popular", "items": 3})
    save_bundle(tmp_path, policy, None, algo="popular", unservable="it reads minds.")
    assert load_bundle(tmp_path).policy.spec == policy.spec
    with pytest.raises(InputError, match="it reads minds"):
        load(tmp_path)


def test_no_flipped_bit_of_the_histories_changes_a_list(tmp_path):
    run = make_run(tmp_path, shop_log(users=8))
    path, expected = run / "histories.parquet", load(run).known.rows
    content = path.read_bytes()
    for place in range(0, len(content), 41):
        path.write_bytes(content[:place] + bytes([content[place] ^ 1 << place % 8]) + content[place + 1 :])
        with suppress(InputError):
            assert open_histories(run)().equals(expected)
