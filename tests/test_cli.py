import json
import subprocess
import sys
import time
from importlib.metadata import version

import polars as pl
import pytest

import rlrecsys
from rlrecsys.cli import main
from rlrecsys.cli.progress import shown_progress


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("rlrecsys.cli.tune_process", lambda: None)  # this process is shared

    def run(command):
        monkeypatch.setattr(sys, "argv", ["rlrecsys", *command.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        return (stop.value.code, *capsys.readouterr())

    return run


def test_from_a_simulated_log_to_a_file_of_slates(cli, tmp_path):
    assert cli("simulate --env shop --visits 200 --out log.csv")[0] == 0
    pl.read_csv("log.csv").rename({"user": "WHO"}).with_columns(colour=1).write_csv("log.csv")
    assert json.loads(cli("inspect log.csv --column user=WHO --json")[1])["users"] == 200
    code, printed, _ = cli(
        "train log.csv --column user=WHO --algo click-greedy --set user_model.updates=25 --out run"
    )
    assert code == 0
    assert "objective" in printed
    assert "colour" in printed
    assert json.loads(cli("evaluate run --json")[1])["algo"] == "click-greedy"
    assert cli("recommend run log.csv -k 3 --out slates.csv")[0] == 0
    assert pl.read_csv("slates.csv").shape == (600, 4)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train missing.csv --out run", "missing.csv"),
        ("train bad.csv --out run", "click"),
        ("train bad.csv --algo cascade --out run", "did you mean 'cascade-dqn'"),
        ("train bad.csv --set agent.gama=1 --out run", "did you mean 'gamma'"),
        ("train bad.csv --set nonsense --out run", "KEY=VALUE"),
        ("train --out run", "either a log or --env"),
        ("train --env shop --algo popular --out run", "fitted to a log"),
        ("inspect bad.csv --set data.log=1", "unknown setting 'log'"),
        ("simulate --visits 100000000000 --out log.csv", "visits must be"),
        ("simulate --visits 1000000 --out log.xlsx", "must end in"),
        ("evaluate nowhere", "not a finished run"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing(cli, tmp_path, command, message):
    (tmp_path / "bad.csv").write_text("user,item,click\n1,2,1\n1,3,maybe\n")
    code, _, errors = cli(command)
    assert code == 1
    assert message in errors
    assert len(errors.splitlines()) == 1
    assert [path.name for path in tmp_path.iterdir()] == ["bad.csv"]


@pytest.mark.parametrize(
    ("module", "banned"),
    [
        ("cli", "torch polars ray pyarrow pydantic"),
        ("workflows.evaluate", "torch polars ray scipy"),
    ],
)
def test_light_modules_stay_light(module, banned):
    script = f"import sys, rlrecsys.{module}; print(*sys.modules.keys() & {banned.split()})"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == []


def test_a_long_simulation_goes_on_with_other_users(monkeypatch):
    short = rlrecsys.simulate(visits=20)
    monkeypatch.setattr("rlrecsys.tasks.simulation.VISITS_AT_ONCE", 20)
    long = rlrecsys.simulate(visits=50)
    assert long["user"].unique().to_list() == list(range(50))
    assert long.head(len(short)).equals(short)
    assert long.filter(pl.col("user").is_between(20, 39))["item"].to_list() != short["item"].to_list()


def test_the_version(cli):
    assert cli("--version")[:2] == (0, f"rlrecsys {version('rlrecsys')}\n")


def test_redirected_output_has_lines_while_a_stage_lasts(monkeypatch, capsys):
    monkeypatch.setattr("rlrecsys.cli.progress.QUIET_SECONDS", 0.05)
    with shown_progress() as progress:
        for done in range(500):
            progress("agent", done / 1000, "reward [b]2")
        time.sleep(0.5)
        during = capsys.readouterr().err.splitlines()
        progress("agent", 1, "")
    assert 3 <= len(during) < 50
    assert during[0].split()[2:4] == ["agent", "0%"]
    assert during[-1].split()[2:] == ["agent", "50%", "reward", "[b]2"]
    assert capsys.readouterr().err.split()[-2:] == ["agent", "done"]
