from functools import cache
from itertools import pairwise

import numpy as np
import polars as pl
import pytest
import torch

from rlrecsys.agents.nn.layers import zeroed
from rlrecsys.bundle.storage import load, save_bundle
from rlrecsys.core.errors import InputError
from rlrecsys.data.dataset import Dataset, Part, load_dataset
from rlrecsys.data.features.attributes import attributes
from rlrecsys.data.options import DataOptions
from rlrecsys.inference.growth import with_items
from rlrecsys.inference.recommender import Recommender
from rlrecsys.recommenders.graph import pgpr
from rlrecsys.recommenders.graph.base import GraphConfig, build_graph
from rlrecsys.recommenders.graph.graph import Graph
from rlrecsys.recommenders.graph.meta_path import MetaPathConfig, MetaPaths
from rlrecsys.recommenders.graph.pgpr import PGPR, PGPRConfig
from rlrecsys.recommenders.histories import recency
from tests.agents.fitted import fitted, hit_rate

both = pytest.mark.parametrize("algo", ["pgpr", "meta-path"])
FILMS = 120
FACTS = [
    *((f"e{film}", "directed by", f"director {film % 24}") for film in range(FILMS)),
    *((f"director {number}", "trained at", f"school {number % 12}") for number in range(24)),
    *((f"e{film}", "starring", f"actor {film // 20}") for film in range(FILMS)),
]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("graph")
    films = pl.DataFrame({"item": [f"f{n}" for n in range(FILMS)], "entity": [f"e{n}" for n in range(FILMS)]})
    films.write_csv(folder / "links.csv")
    pl.DataFrame(FACTS, ["head", "relation", "tail"], orient="row").write_csv(
        folder / "facts.tsv", separator="\t"
    )
    return {"triples": folder / "facts.tsv", "links": folder / "links.csv"}


@cache
def fans(of=24):
    """Each user sees four films of one director, or with `of=12` of one school. Actors mean nothing."""
    random = np.random.default_rng(0)
    rows = [
        (f"person {user}", f"f{user % of + of * film}")
        for user in range(240)
        for film in random.permutation(FILMS // of)[:4]
    ]
    return load_dataset(pl.DataFrame(rows, ["user", "item"], orient="row"), DataOptions(split="last"))


def random_graph():
    generator = torch.Generator().manual_seed(0)
    edges = (torch.rand((9, 3, 9), generator=generator) < 0.3).nonzero()
    return Graph.of(edges, torch.rand(len(edges), generator=generator), 5, "abcdefghi", "RST")


def edges_of(graph):
    return list(
        zip(
            *(part.tolist() for part in (graph.heads, graph.relations, graph.tails, graph.weights)),
            strict=True,
        )
    )


def test_an_unlimited_beam_equals_enumeration():
    graph, allowed = random_graph(), {2, 3, 4}
    walks = {((0,), ()), ((1,), ())}
    for last in (False, True):
        walks = {
            ((*nodes, tail), (*relations, relation))
            for nodes, relations in walks
            for head, relation, tail, _ in [*edges_of(graph), (nodes[-1], -1, nodes[-1], 0)]
            if head == nodes[-1] and (relation < 0 or tail not in nodes)
            if tail in allowed or not (last or relation < 0)
        }
    policy = PGPR.on(graph, PGPRConfig(beam=(2, 40, 40), actions=30)).eval()
    found = policy.search(torch.tensor([[0, 1]]), torch.arange(5)[None] > 1)
    found = found[found.alive]
    assert len(walks) == len(found) > 20
    assert walks == set(
        zip(map(tuple, found.nodes.tolist()), map(tuple, found.relations[:, 1:].tolist()), strict=True)
    )


def test_a_meta_paths_product_equals_the_enumerated_walks():
    graph, past = random_graph(), torch.tensor([[3, 0]])
    walks = list(zip([3, 0], recency(past)[0, 1].tolist(), strict=True))
    for relation in (2, 0, 1):
        steps = [edge for edge in edges_of(graph) if edge[1] == relation]
        for head in {edge[0] for edge in steps}:
            assert sum(edge[3] for edge in steps if edge[0] == head) == pytest.approx(1)
        walks = [
            (tail, chance * weight) for at, chance in walks for head, _, tail, weight in steps if head == at
        ]
    expected = [sum(chance for end, chance in walks if end == item) for item in range(5)]
    assert sum(expected) > 0.1
    chances = MetaPaths.on(graph, MetaPathConfig()).chances(past, (1, 2, 0, 1))
    assert chances[0].tolist() == pytest.approx(expected)


@both
def test_every_path_exists_and_a_saved_run_gives_the_same(algo, files, tmp_path):
    policy = fitted(algo, fans(), neighbours=0, memory=4, **files)
    save_bundle(tmp_path, policy, fans().encoder, algo=algo)
    history = pl.DataFrame({"user": ["x", "x", "y"], "item": ["f3", "f27", "f50"]})
    slates = load(tmp_path).recommend(history, 3, explain=True)
    assert slates.equals(Recommender(policy, fans().encoder).recommend(history, 3, explain=True))
    facts = {(head.replace("e", "f") if head[0] == "e" else head, *rest) for head, *rest in FACTS}
    facts |= {(tail, f"{relation} of", head) for head, relation, tail in facts}
    for user, item, path in slates.select("user", "item", "path").rows():
        assert path[0] in history.filter(user=user)["item"]
        assert path[-1] == item
        assert {tuple(path[start : start + 3]) for start in range(0, len(path) - 1, 2)} <= facts
    assert slates["path"][0][1:4].to_list() == ["directed by", "director 3", "directed by of"]
    assert not any(b"person" in file.read_bytes() for file in (tmp_path / "bundle").iterdir())


def test_the_walker_learns_which_relation_pays(files):
    policy = fitted("pgpr", fans(), beam=(1, 3, 20), neighbours=0, memory=4, width=16, **files)
    graph, films = policy.graph, torch.arange(FILMS)[:, None]

    def chance_of_director():
        walks = policy.search(films, films != films.T)
        directed = walks.relations[..., 1] == graph.names.index("directed by") - graph.nodes
        return (walks.log_chances.exp() * directed).sum(1).mean().item()

    assert chance_of_director() > 0.9
    zeroed(policy.walker.output)
    assert chance_of_director() == pytest.approx(0.5, abs=0.01)


def test_an_update_looks_at_only_the_commonest_items_and_the_rest_are_still_learned(files, monkeypatch):
    def observation_at(*given):
        seen = original(*given)
        widths.add(seen.mask.shape[1])
        return seen

    widths, original = set(), Dataset.observation_at
    monkeypatch.setattr(Dataset, "observation_at", observation_at)
    monkeypatch.setattr(pgpr, "TRACKED_ITEMS", FILMS // 4)
    policy = fitted("pgpr", fans(), memory=4, width=16, beam=(2, 3, 10), **files)
    assert widths == {FILMS // 4}
    assert hit_rate(policy, fans()) > 0.9


def test_the_search_finds_a_meta_path_that_no_expert_gave(files):
    settings = {"neighbours": 0, "hops": 4, "tries": 40, **files}
    policy = fitted("meta-path", fans(12), **settings)
    names = [policy.graph.names[policy.graph.nodes + relation] for relation in policy.meta_paths[0][1:]]
    assert names == ["directed by", "trained at", "trained at of", "directed by of"]
    experts = fitted("meta-path", fans(12), **settings, rounds=0)
    assert hit_rate(policy, fans(12)) == 1
    assert hit_rate(experts, fans(12)) < 0.95


def test_held_out_clicks_are_no_part_of_the_graph():
    log = pl.DataFrame({"user": [*"aaaabbbb"], "item": [*"pqrspqrs"]})
    graph = build_graph(load_dataset(log, DataOptions(split="last")), Part.TRAIN, GraphConfig())
    edges = {(graph.names[h], graph.names[graph.nodes + r], graph.names[t]) for h, r, t, _ in edges_of(graph)}
    assert edges == {("p", "taken with", "q"), ("q", "taken with", "p"), ("p", "followed by", "q")}


@both
def test_the_log_alone_is_a_graph_and_added_items_come_last(algo):
    policy = fitted(algo, fans(), memory=4)
    assert hit_rate(policy, fans()) > 0.9
    grown = with_items(Recommender(policy, fans().encoder), pl.DataFrame({"item": ["new"]}))
    history = pl.DataFrame({"user": "x", "item": ["f0", "new"]})
    assert grown.recommend(history, 1)["item"].item() in ("f24", "f48", "f72", "f96")
    slate = grown.recommend(history.head(1), candidates=["new", "f24"], explain=True)
    assert slate["item"].to_list() == ["f24", "new"]
    assert [len(path) > 0 for path in slate["path"]] == [True, False]


def test_a_catalogues_columns_become_shared_values(tmp_path):
    table = pl.DataFrame({"item": range(40)}).with_columns(
        title=pl.format("The {} steps", "item"),
        genres=pl.when(pl.col("item") < 20).then(pl.lit("Drama| War")).otherwise(pl.lit("Drama")),
        year=pl.when(pl.col("item") != 1).then(1950 + pl.col("item")),
        added=pl.date(2020, 1 + pl.col("item") % 2, 1),
    )
    table.write_csv(tmp_path / "items.csv")
    dataset = load_dataset(
        table.select("item", user=0), DataOptions(items=tmp_path / "items.csv", held_out=0)
    )
    found = attributes(dataset)
    first = [("genres", "Drama"), ("genres", "War"), ("year", "1950 to 1955"), ("added", "2020-01-01")]
    assert found.filter(item=0).drop("item").rows() == first
    assert "year" not in found.filter(item=1)["attribute"]
    years = sorted(set(found.filter(attribute="year")["value"]))
    assert all(earlier[-4:] < later[:4] for earlier, later in pairwise(years))


def test_triples_that_miss_the_items_are_refused_with_the_remedy(files):
    with pytest.raises(InputError, match=r"no head or tail is an item.*agent\.links"):
        fitted("meta-path", fans(), triples=files["triples"])
    with pytest.raises(InputError, match="no column 'head'"):
        fitted("meta-path", fans(), triples=files["links"])
    with pytest.raises(InputError, match="no edges"):
        fitted("pgpr", fans(), neighbours=0)
