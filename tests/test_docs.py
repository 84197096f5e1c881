"""The manual's commands run, on small files and small budgets, and its links lead somewhere."""

import re
import shlex
import shutil
from pathlib import Path

import polars as pl
import pytest
from typer.main import get_command

import rlrecsys
from rlrecsys.cli import app
from rlrecsys.core.settings import nested
from rlrecsys.recommenders.registry import methods
from rlrecsys.tasks.task import task_class
from tests.baskets.shops import SMALL_GROCER
from tests.quick import quick_settings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
COMMAND = re.compile(r"^ *((?:PYTHONPATH=\S+ )?rlrecsys .*?) *(?:#.*)?$", re.MULTILINE)
COMMANDS = sorted({line for page in PAGES for line in COMMAND.findall(page.read_text("utf-8"))})
ELSEWHERE = re.compile(
    r"PYTHONPATH|best-earners|s3://| (serve|sweep|export|demo|track)\b| retrain (?!.*--log)"
)
"""These need a server, a store, a bucket or a plug-in, and have tests of their own. Here they are parsed."""


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs")
    shop = {"world": "shop", "items": 20, "price_spread": 0.3, "horizon": 5}
    for name in ("clicks", "log", "plays", "today"):
        log = rlrecsys.simulate(shop, folder / f"{name}.csv", visits=150)
    log.filter(click=1).select("user", "item", "time", rating=pl.col("item") % 5 + 1).write_csv(
        folder / "ratings.csv"
    )
    rlrecsys.simulate(shop, folder / "later.csv", visits=150, seed=1)
    rlrecsys.simulate(SMALL_GROCER, folder / "purchases.csv", visits=300)
    rlrecsys.simulate("funnel", folder / "visits.parquet", visits=150)
    items = pl.DataFrame({"item": range(20), "colour": ["red", "blue"] * 10, "size": list("SMLX") * 5})
    for name in ("items", "films", "products"):
        items.write_csv(folder / f"{name}.csv")
    items.select(head="item", relation=pl.lit("is"), tail="size").write_csv(
        folder / "facts.tsv", separator="\t"
    )
    pl.DataFrame({"user": [1, 2]}).write_csv(folder / "customers.csv")
    items.select("item", entity="item").write_csv(folder / "links.tsv", separator="\t")
    rlrecsys.train(
        folder / "clicks.csv",
        folder / "run",
        algo="click-greedy",
        settings=quick_settings("popular", learning=False),
    )
    shutil.copytree(folder / "run", folder / "old-run")
    shutil.copytree(ROOT / "envs", folder / "envs")
    return folder


@pytest.fixture
def _small_budgets(monkeypatch):
    train, simulate = rlrecsys.train, rlrecsys.simulate

    def briefly(*given, settings, **named):
        small = quick_settings(
            named["algo"] or task_class(named["task"] or "slate").default_method, learning=False
        )
        return train(*given, settings=nested(settings, nested(small)), **named)

    monkeypatch.setattr(rlrecsys, "train", briefly, raising=False)
    monkeypatch.setattr(
        rlrecsys, "simulate", lambda *a, **k: simulate(*a, **k | {"visits": 20}), raising=False
    )


@pytest.mark.usefixtures("ray_cluster", "_small_budgets")
@pytest.mark.parametrize("line", COMMANDS)
def test_a_command(line, files, tmp_path, monkeypatch):
    name, *arguments = shlex.split(line.partition("rlrecsys ")[2])
    command = get_command(app).commands[name]
    if ELSEWHERE.search(line):
        _, unexpected, _ = command.make_parser(command.context_class(command)).parse_args(arguments)
        assert not unexpected
        return
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "work"))
    out = Path(arguments[arguments.index("--out") + 1] if "--out" in arguments else ".")
    if name in ("train", "compare"):
        shutil.rmtree(out, ignore_errors=True)
    status = command.main(arguments, standalone_mode=False)
    assert not status or "--against" in arguments  # there the status is the verdict
    assert out.exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_the_guide_names_every_method():
    guide = (ROOT / "docs" / "choosing.md").read_text("utf-8")
    assert [name for name in methods() if f"`{name}`" not in guide] == []
