"""A run's folder, when it is finished already, is being written, is damaged or has no room."""

import resource
import shutil

import pytest

import rlrecsys
from rlrecsys.core.errors import InputError
from rlrecsys.workflows.runs import drafting
from tests.bundle.runs import film_log

QUICK = {"algo": "popular", "settings": {"user_model.updates": 1, "user_model.width": 4}}


@pytest.fixture
def log(tmp_path):
    film_log().write_parquet(tmp_path / "log.parquet")
    return tmp_path / "log.parquet"


def test_a_finished_run_resumes_only_with_its_own_log_and_settings(log, tmp_path):
    results = rlrecsys.train(log, run := tmp_path / "run", **QUICK)
    assert rlrecsys.train(log, run, resume=True, **QUICK) == results
    with pytest.raises(InputError, match="other settings for log"):
        rlrecsys.train(shutil.copy(log, tmp_path / "other.parquet"), run, resume=True, **QUICK)
    film_log(users=31).write_parquet(log)
    with pytest.raises(InputError, match="has changed"):
        rlrecsys.train(log, run, resume=True, **QUICK)
    log.unlink()
    with pytest.raises(InputError, match=r"log\.parquet"):
        rlrecsys.train(log, run, resume=True, **QUICK)


def test_a_run_has_one_writer(log, tmp_path):
    with drafting(tmp_path / "run", {}, resume=False) as draft:
        with pytest.raises(InputError, match="another process is writing"):
            rlrecsys.train(log, tmp_path / "run", **QUICK)
        assert draft.folder.exists()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["log.parquet", "run"]


def test_a_cut_config_is_named(log, tmp_path):
    rlrecsys.train(log, run := tmp_path / "run", **QUICK)
    (run / "config.json").write_text((run / "config.json").read_text()[:50])
    with pytest.raises(InputError, match=r"config\.json: damaged"):
        rlrecsys.retrain(run, tmp_path / "next", film_log(users=40))


@pytest.mark.parametrize("room", [1000, 4000])
def test_a_full_disk_is_an_error_to_read(log, tmp_path, room):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(InputError, match="cannot write"):  # noqa: PT012
        try:
            resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
            rlrecsys.train(log, tmp_path / "run", **QUICK)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not (tmp_path / "run").exists()
