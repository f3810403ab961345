"""Experiments in which models learn on one graph and answer on another."""

import hashlib
import http.server
import random
import threading
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import yaml
from helpers.builders import QUICK_CONFIG, make_plan, run_jobs
from helpers.graph_files import get_facts, join_rows

import openworld
from openworld.artifacts.loading import Results
from openworld.config.experiment import parse_experiment
from openworld.datasets.catalogue import load_catalogue
from openworld.errors import NotApplicableError, OpenWorldError
from openworld.graph.knowledge_graph import TEST, TRAIN, VALID, KnowledgeGraph
from openworld.pipeline.summary import iter_summary_lines
from openworld.queries.query_set import EvaluationQueries, TrainingQueries
from openworld.stages.report import write_report

GRAIL = [f"{family}_v{version}" for family in ("fb237", "wn18rr", "nell") for version in (1, 2, 3, 4)]
SPLIT_FILES = ("train", "valid", "test")


def make_world_triples(prefix, people=60, seed=0):
    """People live in the country of their town, and work for a firm in their town."""
    rng, rows = random.Random(seed), []
    for town in range(12):
        rows += [(f"town{town}", "in", f"country{town % 4}"), (f"firm{town}", "based", f"town{town}")]
    for person in range(people):
        town = rng.randrange(12)
        targets = {"lives": f"town{town}", "citizen": f"country{town % 4}", "works": f"firm{town}"}
        rows += [(f"person{person}", relation, target) for relation, target in targets.items()]
    return [(prefix + head, relation, prefix + tail) for head, relation, tail in rows]


def get_split_facts(graph, *splits):
    mask = np.isin(graph.split, splits)
    return get_facts(KnowledgeGraph(graph.entities, graph.relations, graph.triples[mask], graph.split[mask]))


@pytest.fixture
def two_graphs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("old.tsv").write_bytes(join_rows(make_world_triples("old ")))
    Path("new.tsv").write_bytes(join_rows(make_world_triples("new ", people=80, seed=1)))
    return {"graphs": {"mine": {"triples": "old.tsv", "inference": "new.tsv"}}}


@pytest.mark.parametrize("seed", range(8))
def test_held_out_entities_never_reach_training_and_only_their_edges_are_asked(seed):
    rows = [*make_world_triples("", seed=seed), ("person0", "mayor", "town0")]
    graph = openworld.split_graph(openworld.read_graph(rows), entities=0.3, test=0.2, seed=seed)
    old = set(graph.training.entities["key"].to_pylist())
    assert get_facts(graph) == set(rows)
    assert get_facts(graph.training) == {row for row in rows if old.issuperset(row[::2])}
    assert get_facts(graph.training) <= get_split_facts(graph, TRAIN)
    assert {row[1] for row in get_split_facts(graph.training, TRAIN)} == {row[1] for row in rows}
    assert round(0.3 * graph.entity_count) <= graph.notes["new_entities"] == graph.entity_count - len(old) < len(old)
    assert (set(graph.split), set(graph.training.split)) == ({TRAIN, VALID, TEST}, {TRAIN, VALID})
    assert len(np.unique(graph.triples[graph.split == TRAIN, ::2])) == graph.entity_count


def test_relations_keep_their_ids_and_their_symmetry_in_inference_graph(tmp_path):
    new = [row for row in make_world_triples("new ") if row[1] != "based"] + [("new town0", "at war", "new town1")]
    graph = openworld.split_graph(
        openworld.read_graph(make_world_triples(""), inference=new, symmetric=["in", "based"])
    )
    assert graph.relations["key"].to_pylist() == [*graph.training.relations["key"].to_pylist(), "at war"]
    assert get_facts(graph) == {*new, *(row[::-1] for row in new if row[1] == "in")}
    graph.save(tmp_path)
    assert KnowledgeGraph.load(tmp_path).fingerprint == graph.fingerprint
    assert get_facts(KnowledgeGraph.load(tmp_path).training) == get_facts(graph.training)
    with pytest.raises(NotApplicableError, match="calibrated cannot take new relations"):
        openworld.train_method(graph, "calibrated", {"predictor": "paths"})


def test_held_out_edge_that_training_graph_has_is_dropped(tmp_path):
    old = make_world_triples("")
    parts = {
        "train": make_world_triples("", seed=1),
        "valid": [("person0", "in", "town0")],
        "test": [("person1", "in", "town0")],
    }
    leaked = next(row for row in old if row not in parts["train"])
    parts["test"].append(leaked)
    for name, rows in parts.items():
        (tmp_path / name).write_bytes(join_rows(rows))
    graph = openworld.split_graph(openworld.read_graph(old, inference={name: tmp_path / name for name in parts}))
    assert (get_split_facts(graph, TEST), graph.notes["dropped_as_in_training"]) == ({parts["test"][0]}, 1)


def test_inference_graph_is_read_with_training_graphs_settings_and_names(tmp_path):
    for name in ("old", "new"):
        (tmp_path / name).write_bytes(
            join_rows([(tail, head, relation) for head, relation, tail in make_world_triples(name)])
        )
    (tmp_path / "names").write_text("id,name\noldtown0,York\nnewtown0,New York")
    graph = openworld.read_graph(
        tmp_path / "old", inference=tmp_path / "new", columns=[2, 3, 1], names=tmp_path / "names"
    )
    assert get_facts(graph) == set(make_world_triples("new"))
    assert ("New York", "in", "newcountry0") in get_facts(graph, "name")


def test_python_trains_on_one_graph_and_evaluates_on_other():
    graph = openworld.split_graph(
        openworld.read_graph(make_world_triples("old "), inference=make_world_triples("new ", people=80))
    )
    method = openworld.train_method(graph, "instant")
    assert method.context.edges.get_edge_keys().tolist() == graph.adjacency(TRAIN).get_edge_keys().tolist()
    queries = openworld.sample_queries(graph, "test", ["1p"])
    baseline = openworld.train_method(graph, "popularity")
    method_mrr, baseline_mrr = (
        openworld.evaluate(scorer, graph, queries).loc["1p", "mrr"] for scorer in (method, baseline)
    )
    assert method_mrr > max(0.8, baseline_mrr)
    with pytest.raises(NotApplicableError, match="complex cannot take new entities"):
        openworld.train_method(graph, "qto")
    with pytest.raises(OpenWorldError, match="may not learn from the inference graph"):
        openworld.train_method(graph, "instant", queries={"valid": queries})


def test_experiment_answers_on_inference_graph_and_marks_rest_as_not_applicable(two_graphs):
    methods = {"methods": ["traversal", "instant", "gqe", "qto"], "settings": {"gqe": {"sweep": {"dim": [4, 8]}}}}
    plan = run_jobs(QUICK_CONFIG | two_graphs | methods)
    results = Results.read("default")
    (dataset,) = results.datasets
    assert ([run.label for run in dataset.methods], dataset.missing) == (["traversal", "instant"], [])
    assert dataset.not_applicable == {
        "gqe": "gqe cannot take new entities.",
        "qto": "complex cannot take new entities.",
    }
    assert [line.split()[:2] for line in iter_summary_lines(plan.record) if line.startswith("gqe")] == [["gqe", "n/a"]]

    graph = KnowledgeGraph.load(dataset.directory / "graph")
    learned, tested = graph.training.triples[graph.training.split == TRAIN], graph.triples[graph.split == TEST]
    for kind, split, edges in ((TrainingQueries, "train", learned), (EvaluationQueries, "test", tested)):
        links = kind.load(dataset.directory / "queries" / f"{split}.parquet")[0]
        answers = links.hard if split == "test" else links.answers
        asked = np.stack([links.anchors[answers.rows, 0], links.relations[answers.rows, 0], answers.values], axis=1)
        assert sorted(row for row in asked.tolist() if row[1] % 2 == 0) == edges.tolist()
    (links,) = (run.metrics for run in dataset.predictors)
    sizes = np.bincount(graph.split)[1:]
    pooled = np.average([links["valid"]["mrr"], links["test"]["mrr"]], weights=sizes)
    assert links["valid_and_test"]["mrr"] == pytest.approx(pooled)

    write_report("default")
    assert "instant" in Path("reports/default/index.html").read_text("utf-8")
    answers = openworld.load(dataset.directory, method="instant").ask('?y : in("new town1", ?y)', top=1)
    assert "new country1" in str(answers)


def test_checkpoints_are_chosen_on_training_graph(two_graphs):
    jobs = make_plan(two_graphs | {"methods": ["gqe"]}).datasets["mine"]
    assert jobs.add_method_job("gqe", 0).inputs["queries"]["valid"].arguments["for_training"]
    assert "for_training" not in jobs.published_queries["valid"].arguments


def test_entities_can_be_held_out_of_graph_that_brings_its_splits(tmp_path, monkeypatch, umls):
    monkeypatch.chdir(tmp_path)
    run_jobs({"queries": QUICK_CONFIG["queries"], "methods": ["traversal"], "split": {"entities": 0.2}})
    graph = KnowledgeGraph.load(Path("results/default/umls/graph"))
    assert (get_facts(graph), graph.training.entity_count) == (get_facts(umls), 135 - 27)
    with pytest.raises(OpenWorldError, match="is a BetaE folder"):
        parse_experiment({"datasets": ["fb15k237-betae"], "split": {"entities": 0.2}})


def test_both_graphs_of_catalogue_entry_are_downloaded_once_and_verified(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("OPENWORLD_DATA", raising=False)
    requests = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requests.append(self.path)

    with http.server.HTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        entry = load_catalogue()["nell_v1"]
        for prefix, files in (("old", entry["files"]), ("new", entry["inference"]["files"])):
            *facts, valid, test = make_world_triples(prefix)
            for path, rows in zip(files, (facts, [valid], [test]), strict=True):
                (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
                (tmp_path / path).write_bytes(content := join_rows(rows))
                url = f"http://127.0.0.1:{server.server_port}/{path}"
                monkeypatch.setitem(files, path, {"url": url, "sha256": hashlib.sha256(content).hexdigest()})
        (tmp_path / path).write_text("tampered")
        with pytest.raises(OpenWorldError, match="SHA-256"):
            openworld.read_graph("nell_v1")
        (tmp_path / path).write_bytes(content)
        graphs = [openworld.read_graph("NELL-v1") for _ in range(2)]
        server.shutdown()
    assert (get_facts(graphs[1]), get_facts(graphs[1].training)) == (
        set(make_world_triples("new")),
        set(make_world_triples("old")),
    )
    assert len(requests) == 6 + 1


def test_grail_preset_names_twelve_splits():
    preset = Path(openworld.SNAKEFILE).parent / "workflow" / "presets" / "grail.yaml"
    assert yaml.safe_load(preset.read_text("utf-8"))["datasets"] == GRAIL


@pytest.mark.parametrize("name", GRAIL)
def test_grail_split_loads_whole(real_data, name):
    if not (real_data / "grail").is_dir():
        pytest.skip("needs the folder grail in OPENWORLD_DATA")
    graph, directory = openworld.read_graph(name), real_data / "grail" / name.replace("wn18rr", "WN18RR")
    for index, split in enumerate(SPLIT_FILES):
        lines = Path(f"{directory}_ind", f"{split}.txt").read_text("utf-8").splitlines()
        assert get_split_facts(graph, index) == {tuple(line.split("\t")) for line in lines}
    assert len(get_split_facts(graph.training, TRAIN)) == len(
        set((directory / "train.txt").read_text("utf-8").splitlines())
    )
