import json

import polars as pl
import pytest

import rlrecsys
from rlrecsys.core.progress import silent
from rlrecsys.tasks import effects_simulators
from rlrecsys.tasks.config import TrainConfig
from rlrecsys.tasks.slate import SlateTask
from tests.quick import SMALL_AGENT, SMALL_MODEL, quick_settings

pytestmark = pytest.mark.usefixtures("ray_cluster")


def avoids_the_bait(run):
    return set(rlrecsys.load(run).recommend(users=["new"], k=2)["item"]) == {2, 3}


@pytest.mark.parametrize("lr", [0.005, 0])
def test_rl_is_shipped_just_where_it_has_learned_to_win(lr, tmp_path):
    rlrecsys.simulate("bait", tmp_path / "log.parquet", visits=3000)
    agent = {"steps": 10_000, "users": 128, "batch_size": 128, "validations": 2, "lr": lr}
    settings = SMALL_MODEL | {"user_model.updates": 125, "user_model.batch_size": 256, "agent": agent}
    results = rlrecsys.train(tmp_path / "log.parquet", tmp_path / "run", settings=settings)
    assert results.verdict.startswith("RL wins") == bool(lr)
    assert avoids_the_bait(tmp_path / "run") == bool(lr)


def test_click_greedy_is_shipped_where_rl_does_not_win(shop_file, tmp_path):
    log = pl.read_csv(shop_file).drop("reward")
    log.write_csv(tmp_path / "log.csv")
    settings = SMALL_MODEL | {"agent": SMALL_AGENT | {"lr": 0}}
    results = rlrecsys.train(tmp_path / "log.csv", tmp_path / "run", settings=settings)
    assert results.algo == rlrecsys.load(tmp_path / "run").policy.spec.algo == "click-greedy"
    assert results.verdict.startswith("RL does not win")
    assert "RL does not win" in (tmp_path / "run/report.html").read_text()


@pytest.fixture
def films(tmp_path):
    """No impressions. Everyone walks through the catalogue, and only the last users meet item 99."""
    walks = pl.DataFrame({"user": range(200)}).join(pl.DataFrame({"step": range(6)}), how="cross")
    walks = walks.filter((pl.col("user") % 4 > 0) | (pl.col("step") < 2))
    late = pl.col("user") >= 185
    start = pl.when(late).then(10).otherwise("user")
    item = pl.when(late & (pl.col("step") == 1)).then(99).otherwise((start + pl.col("step")) % 30)
    log = walks.select("user", item=item, time=1_700_000_000 + 10_000 * pl.col("user") + pl.col("step"))
    log.write_csv(tmp_path / "films.csv")
    return tmp_path / "films.csv"


def test_without_impressions_display_sets_are_constructed_and_new_items_are_learned(films, tmp_path):
    results = rlrecsys.train(
        films, tmp_path / "run", algo="ppo", settings=quick_settings("ppo") | {"user_model.updates": 200}
    )
    assert "constructed" in results.comparisons["choices"].method
    assert "visits" not in results.comparisons
    slate = rlrecsys.load(tmp_path / "run").recommend(pl.DataFrame({"user": ["new"], "item": [10]}), k=3)
    assert "99" in slate["item"].cast(str)


def test_evaluate_leaves_out_and_counts_what_training_saw(films, tmp_path):
    rlrecsys.train(films, tmp_path / "run", algo="click-greedy", settings={"user_model.updates": 200})
    with pytest.raises(rlrecsys.InputError, match="training saw 1,000"):
        rlrecsys.evaluate(tmp_path / "run", films)
    log = pl.read_csv(films)
    later = log.group_by("user").last().filter(pl.col("user") < 150, pl.col("user") % 4 == 0)
    later = later.with_columns(item=(pl.col("item") + 1) % 30, time=pl.col("time") + 1)
    whole, alone = (rlrecsys.evaluate(tmp_path / "run", rows) for rows in (pl.concat([log, later]), later))
    assert (whole.data["rows_seen_in_training"], alone.data["rows_seen_in_training"]) == (1000, 0)
    assert whole.comparisons == alone.comparisons
    assert whole.comparisons["ranking"].rows["click-greedy"]["NDCG@10"].mean > 0.9


def test_an_interrupted_run_leaves_no_folder_and_resumes(shop_file, tmp_path, monkeypatch):
    def interrupt(stage, done, note):
        if stage == "agent":
            raise KeyboardInterrupt

    settings = quick_settings(None) | {"user_model.updates": 3}
    arguments = {"log": shop_file, "out": tmp_path / "run", "settings": settings}
    with pytest.raises(KeyboardInterrupt):
        rlrecsys.train(**arguments, progress=interrupt)
    assert not (tmp_path / "run").exists()
    with pytest.raises(rlrecsys.InputError, match="other settings"):
        rlrecsys.train(**arguments, seed=1, resume=True)

    monkeypatch.setattr(
        effects_simulators, "fit_effects_model", lambda *_: pytest.fail("it was fitted again")
    )
    stages = []
    results = rlrecsys.train(**arguments, resume=True, progress=lambda stage, *_: stages.append(stage))
    assert stages.count("agent") == 1
    assert [steps for steps, _ in results.curve] == [0, 1024, 2048]
    assert [path.name for path in tmp_path.iterdir()] == ["run"]
    assert json.loads((tmp_path / "run/config.json").read_text())["agent"]["gamma"] > 0


def test_an_existing_folder_is_never_overwritten(shop_file, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(rlrecsys.InputError, match="already exists"):
        rlrecsys.train(shop_file, tmp_path)
    assert (tmp_path / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize(("dropped", "lr"), [([], 0.005), (["conditional_propensity"], 0.005), ([], 0)])
def test_reinforce_learns_straight_from_a_log(dropped, lr, tmp_path, monkeypatch):
    rlrecsys.simulate("bait", visits=3000).drop(dropped).write_parquet(tmp_path / "log.parquet")
    monkeypatch.delattr("rlrecsys.training.runner.Sampler.fragment")
    agent = {"source": "log", "steps": 20_000, "batch_size": 128, "validations": 1, "lr": lr}
    settings = SMALL_MODEL | {"user_model.updates": 125, "user_model.batch_size": 256, "agent": agent}
    rlrecsys.train(tmp_path / "log.parquet", tmp_path / "run", algo="reinforce", settings=settings)
    assert avoids_the_bait(tmp_path / "run") == bool(lr)


@pytest.fixture
def mixed(films, tmp_path):
    """The films, and a few lists whose clicks mean nothing."""
    lists = pl.DataFrame({"row": range(2400)}).select(
        user=pl.col("row") // 12,
        impression=pl.col("row") // 4,
        item=pl.col("row") % 4 * 7 + pl.int_range(2400).shuffle(0) % 7,
        click=(pl.col("row") % 4 == (pl.int_range(600).shuffle(1) % 6).repeat_by(4).explode()).cast(int),
    )
    lists = lists.with_columns(time=1_700_000_100 + 10_000 * pl.col("user") + pl.col("impression") % 3)
    pl.concat([pl.read_csv(films).with_columns(click=1), lists], how="diagonal_relaxed").write_csv(
        tmp_path / "mixed.csv"
    )
    return tmp_path / "mixed.csv"


def test_a_mixed_log_learns_from_what_was_consumed_outside_lists(mixed, tmp_path):
    rlrecsys.train(mixed, tmp_path / "run", algo="click-greedy", settings={"user_model.updates": 300})
    starts = pl.DataFrame({"user": range(1000, 1020), "item": range(20)})
    slates = rlrecsys.load(tmp_path / "run").recommend(starts, k=3)
    assert slates.filter(pl.col("item").cast(int) == pl.col("user") - 999).height >= 16


def test_a_held_out_simulator_fitted_to_noise_has_no_say(tmp_path, shop_file):
    def held_out_has_skill(log):
        config = TrainConfig.parse({"log": str(log), "user_model": {"updates": 75, "state": "lstm"}})
        (scratch := tmp_path / log.stem).mkdir()
        return SlateTask(config, scratch, silent).simulators.held_out_has_skill()

    noise = (
        pl.read_csv(shop_file).with_columns(pl.col("item").shuffle(0) * 4 + pl.col("position")).drop("reward")
    )
    noise.with_columns(pl.col("click").shuffle(1).over("impression")).write_csv(tmp_path / "noise.csv")
    rlrecsys.simulate("bait", tmp_path / "bait.csv", visits=1500)
    assert not held_out_has_skill(tmp_path / "noise.csv")
    assert held_out_has_skill(tmp_path / "bait.csv")


def test_rewards_on_skipped_rows_count_in_the_simulator(shop_file, tmp_path):
    log = pl.read_csv(shop_file).with_columns(reward=pl.when(click=1).then(1.0).otherwise(-1.0))
    log.write_csv(tmp_path / "log.csv")
    results = rlrecsys.train(tmp_path / "log.csv", tmp_path / "run", settings=quick_settings(None))
    reward, clicks, slates = (each.mean for each in results.comparisons["visits"].rows["random"].values())
    assert reward == pytest.approx(clicks - (4 * slates - clicks), rel=0.2)


def test_availability_is_ignored_in_a_log_without_times(films, tmp_path):
    pl.read_csv(films).drop("time").write_csv(tmp_path / "log.csv")
    pl.DataFrame({"item": range(30), "available_from": "2020-01-01"}).write_csv(tmp_path / "items.csv")
    settings = {"data.items": str(tmp_path / "items.csv"), "user_model.updates": 25}
    results = rlrecsys.train(tmp_path / "log.csv", tmp_path / "run", algo="random", settings=settings)
    assert results.comparisons["ranking"].rows["random"]["HR@10"].mean > 0.2
