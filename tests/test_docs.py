"""Each page's examples run from top to bottom, on small files and budgets, and its links lead somewhere."""

import json
import re
import runpy
import shlex
import shutil
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import yaml
from typer.main import get_command

import rlrecsys
from rlrecsys.cli import app
from rlrecsys.core.settings import nested
from rlrecsys.recommenders.registry import methods
from rlrecsys.tasks.task import task_class
from tests.baskets.shops import SMALL_GROCER
from tests.quick import quick_settings
from tests.serving.sites import ADMIN_KEY, Site

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]
COMMANDS = get_command(app).commands
BLOCK = r"^```(python|yaml)\n((?s:.*?))^```$"
LINE = rf"^ *((?:PYTHONPATH=\S+ )?rlrecsys (?:{'|'.join(COMMANDS)})\b.*|curl localhost.*)"
ONLY_PARSED = re.compile(r"PYTHONPATH|best-earners|s3://|--watch|--address|tune_configs")
"""These need a plug-in, a bucket or a cluster, or never end. Each has a test of its own."""
SHOP = {"world": "shop", "items": 20, "price_spread": 0.3, "horizon": 5}
FILMS = 60


def examples(page):
    """Each block of Python or YAML, and each line that calls rlrecsys or its server."""
    found = re.findall(f"{BLOCK}|{LINE}", page.read_text("utf-8"), re.MULTILINE)
    return [(kind or "sh", block or line) for kind, block, line in found]


def write_movielens(folder):
    """Made-up ratings in the layout of MovieLens 100K, with the oddities of its catalogue."""
    folder.mkdir()
    random, users = np.random.default_rng(0), np.repeat(np.arange(1, 81), 20)
    first = random.integers(FILMS, size=users.max() + 1)[users]
    pl.DataFrame(
        {
            "user": users,
            "item": (first + np.arange(len(users)) % 20) % FILMS + 1,
            "rating": random.choice([1, 3, 4, 5], len(users), p=[0.1, 0.3, 0.3, 0.3]),
            "time": 880_000_000 + 60 * np.arange(len(users)),
        }
    ).sample(fraction=1, shuffle=True, seed=0).write_csv(
        folder / "u.data", separator="\t", include_header=False
    )
    films = []
    for film in range(1, FILMS + 1):
        about = f"Café {film}, Le ({1930 + film})|01-Jan-{1930 + film}||http://example.com/{film}"
        about = {7: "unknown|||", 8: about.replace("01-Jan", "4-Feb")}.get(film, about)
        films.append("|".join([str(film), about, *(str(int(film % 6 == genre)) for genre in range(19))]))
    (folder / "u.item").write_text("\n".join(films), "latin-1")


@pytest.fixture(scope="module")
def files(tmp_path_factory, ray_cluster):
    """Those that the manual names."""
    folder = tmp_path_factory.mktemp("docs")
    log = rlrecsys.simulate(SHOP, folder / "clicks.csv", visits=150)
    for name in ("plays", "today"):
        log.write_csv(folder / f"{name}.csv")
    log.filter(click=1).select("user", "item", "time", rating=pl.col("item") % 5 + 1).write_csv(
        folder / "ratings.csv"
    )
    later = rlrecsys.simulate(SHOP, visits=150, seed=1)
    later.write_csv(folder / "later.csv")
    rlrecsys.simulate(SMALL_GROCER, folder / "purchases.csv", visits=300)
    items = pl.DataFrame(
        {
            "item": range(20),
            "category": ["shoes", "boots"] * 10,
            "brand": list("ABCD") * 5,
            "price": np.linspace(5, 100, 20),
            "on_sale": [True, False, False, False, False] * 4,
            "stock": range(20),
        }
    )
    for name in ("items", "films", "products"):
        items.write_csv(folder / f"{name}.csv")
    items.select(head="item", relation=pl.lit("is"), tail="brand").write_csv(
        folder / "facts.tsv", separator="\t"
    )
    items.select("item", entity="item").write_csv(folder / "links.tsv", separator="\t")
    pl.DataFrame({"user": [1, 2]}).write_csv(folder / "customers.csv")
    write_movielens(folder / "ml-100k")
    settings = small_settings("ltv") | {"data.items": folder / "items.csv"}
    rlrecsys.train(folder / "clicks.csv", folder / "run", algo="ltv", settings=settings)
    shutil.copytree(folder / "run", folder / "old-run")
    shutil.copytree(ROOT / "envs", folder / "envs")
    return folder


def small_settings(algo, task=None):
    return quick_settings(algo or task_class(task or "slate").default_method, learning=False)


class Reader:
    """Follows a page in a folder of its own. `rlrecsys serve` starts a replica in this process."""

    def __init__(self, stack):
        self.stack, self.site, self.names, self.replies = stack, None, {}, []

    def follow(self, page):
        for kind, example in examples(page):
            getattr(self, kind)(example)

    def python(self, block):
        exec(block, self.names)

    def yaml(self, block):
        plan = yaml.safe_load(block)
        several = isinstance(plan["algo"], list)
        small = {"trials": len(plan["algo"])} if several else small_settings(plan["algo"]) | {"trials": 1}
        shutil.rmtree("run")
        trials = rlrecsys.sweep(plan, "run", settings=small | {"parallel": 1}).trials
        assert {trial["status"] for trial in trials} == {"finished"}

    def sh(self, line):
        words = shlex.split(line.replace("$RLRECSYS_ADMIN_KEY", ADMIN_KEY), comments=True)
        if words[0] == "curl":
            return self.curl(*words[1:])
        name, *arguments = words[words.index("rlrecsys") + 1 :]
        command = COMMANDS[name]
        if ONLY_PARSED.search(line):
            _, unexpected, _ = command.make_parser(command.context_class(command)).parse_args(arguments)
            assert not unexpected, line
            return None
        out = Path(dict(pairwise(arguments)).get("--out", "."))
        if name in ("train", "compare"):
            shutil.rmtree(out, ignore_errors=True)
        status = command.main(arguments, standalone_mode=False)
        assert not status or "--against" in arguments, line  # there the status is the verdict
        assert out.exists(), line
        return None

    def serve(self, run, *_, host="", replicas=1, **options):
        self.site = self.stack.enter_context(Site(Path(run).resolve(), **options))
        self.stack.enter_context(self.site.service.store)

    def curl(self, url, *options):
        if self.site is None:
            self.serve("run")
        given = dict(pairwise(options))
        body = json.loads(given["-d"])
        if "impression" in body:  # the page shows the reply of another server
            body |= {
                "impression": self.replies[-1]["impression"],
                "item": self.replies[-1]["items"][0]["item"],
            }
        headers = [given["-H"].split(": ")] if "-H" in given else []
        response = self.site.post(url.removeprefix("localhost:8000"), json=body, headers=headers)
        assert response.status_code == 200, response.text
        self.replies.append(response.json())


@pytest.fixture
def reader(files, tmp_path, monkeypatch):
    train, simulate = rlrecsys.train, rlrecsys.simulate

    def briefly(*given, settings=None, **named):
        small = small_settings(named.get("algo"), named.get("task"))
        return train(*given, settings=nested(settings or {}, nested(small)), **named)

    monkeypatch.chdir(shutil.copytree(files, tmp_path / "work"))
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    monkeypatch.setattr("builtins.input", lambda _: "")
    monkeypatch.setattr(rlrecsys, "train", briefly, raising=False)
    monkeypatch.setattr(
        rlrecsys, "simulate", lambda *a, **k: simulate(*a, **k | {"visits": 100}), raising=False
    )
    with ExitStack() as stack:
        reader = Reader(stack)
        monkeypatch.setattr(rlrecsys, "serve", reader.serve, raising=False)
        yield reader


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if examples(page) and page.stem not in ("tutorial", "rllib", "retraining")],
    ids=lambda page: page.name,
)
def test_the_examples_run(page, reader):
    reader.follow(page)


def test_the_tutorial_leads_to_a_server_that_follows_feedback(reader, capsys):
    reader.follow(DOCS / "tutorial.md")
    first, _, second = reader.replies
    assert (first["fallback"], second["fallback"]) == (True, False)
    assert ["50"] in [slot["because"] for slot in second["items"]]
    assert len(rlrecsys.load("run2").recommend(users=["ann"], exclude=["51"], k=FILMS)) == FILMS - 2
    assert "Ship. " in capsys.readouterr().out


def test_stock_rllib_learns_to_pass_over_the_bait(reader):
    reader.follow(DOCS / "rllib.md")
    returns = reader.names["returns"]
    assert returns[-1] > 1.5 * returns[0]


def test_retraining_learns_from_a_store_and_from_a_log(reader, monkeypatch):
    retrain = rlrecsys.retrain
    monkeypatch.setattr(rlrecsys, "retrain", lambda *a, **k: retrain(*a, **k | {"wait_minutes": 0}))
    reader.sh("""curl localhost:8000/feedback -d '{"user": "ann", "item": "7"}'""")
    reader.follow(DOCS / "retraining.md")
    assert "ann" in rlrecsys.load("run2").recommend(k=1)["user"].cast(pl.String)


def test_the_reward_on_the_page_is_that_of_the_tested_plug_in():
    (block,) = (example for kind, example in examples(DOCS / "extending.md") if kind == "python")
    assert block.partition("\n")[2] in (ROOT / "examples/plugin/shop_plugin.py").read_text("utf-8")


def test_the_reference_is_current():
    expected = runpy.run_path(str(DOCS / "reference.py"))["page"]()
    assert (DOCS / "python.md").read_text("utf-8") == expected, "run `make reference`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_the_index_names_every_page_and_the_guide_every_method():
    index, guide = ((DOCS / name).read_text("utf-8") for name in ("index.md", "choosing.md"))
    assert [page.name for page in DOCS.glob("*.md") if f"({page.name})" not in index] == ["index.md"]
    assert [name for name in methods() if f"`{name}`" not in guide] == []
