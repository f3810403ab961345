import collections
import pickle
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from helpers.builders import CPU, get_formula, make_graph

from openworld import sample_queries
from openworld.datasets.settings import GraphSource
from openworld.evaluation.evaluator import rank_links
from openworld.evaluation.ranks import Ranker
from openworld.graph.knowledge_graph import TEST, TRAIN, VALID
from openworld.logic.formula import Not, get_conjuncts, make_conjunction
from openworld.logic.shapes import SHAPES
from openworld.queries.engine import compute_exact_answers
from openworld.queries.grounding import draw_queries
from openworld.queries.hashing import hash_queries
from openworld.queries.query_set import EvaluationQueries, QuerySet, TrainingQueries
from openworld.queries.samplers import EvaluationSampler, TrainingSampler
from openworld.stages.graph import build_graph
from openworld.stages.queries import write_queries
from openworld.utils.serialization import read_table_metadata

OWN_SHAPES = [
    "?y : r1(?y, a1)",
    "?y : r1(a1, ?x) & r1(?x, ?y)",
    "?y : r1(a1, ?y) & r2(?y, a1)",
    "?y : r1(?y, ?x) & r2(?x, ?z) & r3(?z, ?y)",
    "?y : r1(a1, ?y) & forall ?g (r2(a2, ?g) -> r3(?y, ?g))",
]


def build_test_sampler(graph, max_hard=100):
    return EvaluationSampler(
        graph.adjacency(TRAIN), graph.adjacency(TRAIN, VALID), graph.adjacency(TRAIN, VALID, TEST), 0, max_hard
    )


def make_queries(name, anchors, relations):
    return QuerySet(name, get_formula(name), np.array(anchors, np.int32), np.array(relations, np.int32))


def sets(lists):
    return [set(lists[row]) for row in range(len(lists))]


def test_answer_falsified_by_held_out_edge_stays_easy():
    graph = make_graph(["a r x", "a r y", "b s w", "z t w"], ["w t x"], ["a r z", "b s y"])
    a, b, _, x, y, z = range(6)
    queries = build_test_sampler(graph).compute_answers(make_queries("2in", [[a, b]], [[0, 2]]))
    assert (sets(queries.easy), sets(queries.hard), sets(queries.easy_sample)) == ([{x, y}], [{z}], [{x}])
    assert queries.hard_missing[0].tolist() == [1]


@pytest.mark.parametrize("name", [*SHAPES, *OWN_SHAPES])
def test_evaluation_queries_follow_protocol(umls, name):
    sampler = build_test_sampler(umls, max_hard=10)
    queries = sampler.sample(name, get_formula(name), 40)
    exhaustive = name in ("1p", OWN_SHAPES[0])
    assert len(queries) == 40 or exhaustive
    small, big = (sets(compute_exact_answers(queries, graph)) for graph in (sampler.observed, sampler.graph))
    assert sets(queries.easy) == small
    for hard, before, after in zip(sets(queries.hard), small, big, strict=True):
        assert hard == after - before
        assert 0 < len(hard) <= (135 if exhaustive else 10)
        assert queries.formula.has_negation <= len(before - after) <= 10
        assert len(before | after) < umls.entity_count
    for part in get_conjuncts(queries.formula.body):
        if isinstance(part, Not):
            rest = make_conjunction(other for other in get_conjuncts(queries.formula.body) if other != part)
            relaxed = compute_exact_answers(
                replace(queries, formula=replace(queries.formula, body=rest)), sampler.graph
            )
            assert all(with_it != without for with_it, without in zip(big, sets(relaxed), strict=True))


def test_1p_is_exhaustive(umls):
    def rows(split):
        return {(h, r) for h, r, _ in umls.adjacency(split).triples().tolist()}

    def get_query_rows(queries):
        return set(zip(queries.anchors[:, 0], queries.relations[:, 0], strict=True))

    assert get_query_rows(TrainingSampler(umls.adjacency(TRAIN), 0, 200).sample("1p", get_formula("1p"), 1)) == rows(
        TRAIN
    )
    assert get_query_rows(build_test_sampler(umls, max_hard=1).sample("1p", get_formula("1p"), 1)) == rows(TEST)


@pytest.mark.parametrize("protocol", ["betae", "balanced"])
def test_max_links_selects_the_rows_that_a_predictor_ranks(umls, protocol):
    (queries,) = sample_queries(umls, "test", ["1p"], max_links=50, protocol=protocol)
    ranked_rows = []

    def score(batch):
        ranked_rows.extend(zip(batch.anchors[:, 0].tolist(), batch.relations[:, 0].tolist(), strict=True))
        return torch.zeros(len(batch.anchors), umls.entity_count)

    rank_links(Ranker(score, "", umls.entity_count, CPU), umls.adjacency(TEST), umls.adjacency(TRAIN, VALID, TEST), 50)
    assert len(queries) == 50
    assert sorted(ranked_rows) == sorted(zip(queries.anchors[:, 0], queries.relations[:, 0], strict=True))


def test_relations_are_drawn_uniformly_and_not_by_their_edges():
    graph = make_graph(["one rare y", *(f"many{n} common y" for n in range(9))])
    drawn = draw_queries("1p", get_formula("1p"), graph.adjacency(TRAIN), 44_000, np.random.default_rng(0))
    assert np.bincount(drawn.relations[:, 0]) / len(drawn) == pytest.approx(
        [0.5 / 11, 9 / 11, 0.5 / 11, 1 / 11], abs=0.005
    )


def test_chains_never_turn_back_and_parallel_atoms_differ(umls):
    def relations(name):
        return draw_queries(name, get_formula(name), umls.adjacency(TRAIN), 5000, np.random.default_rng(0)).relations.T

    first, second, third = relations("3p")
    assert not (first == second ^ 1).any()
    assert not (second == third ^ 1).any()
    assert (first == second).any()
    first, _, third = relations("ip")
    assert (first == third ^ 1).any(), "an intersection starts a new chain"
    for name in ("2m", "2nm"):
        _, second, third = relations(name)
        assert not (second == third).any()


@pytest.mark.parametrize(
    ("name", "anchors", "relations", "equal"),
    [
        ("2i", [[1, 2], [2, 1]], [[4, 6], [6, 4]], True),
        ("2i", [[1, 2], [2, 1]], [[4, 6], [4, 6]], False),
        ("up", [[1, 2], [2, 1]], [[4, 6, 8], [6, 4, 8]], True),
        ("2in", [[1, 2], [2, 1]], [[4, 6], [6, 4]], False),
        ("3p", [[1], [1]], [[2, 4, 6], [4, 2, 6]], False),
        ("4p", [[1], [1]], [[2, 4, 6, 8], [2, 6, 4, 8]], False),
        ("4p", [[1], [1]], [[2, 4, 6, 8], [2, 7, 5, 8]], False),
        ("2m", [[1], [1]], [[2, 4, 6], [2, 6, 4]], True),
        ("3c", [[1, 2], [2, 1]], [[0, 2, 4, 6, 8], [4, 6, 0, 2, 9]], True),
        ("3c", [[1, 2], [2, 1]], [[0, 2, 4, 6, 8], [4, 6, 0, 2, 8]], False),
        ("3c", [[1, 2], [1, 2]], [[0, 2, 4, 6, 8], [0, 6, 4, 2, 8]], False),
    ],
)
def test_query_hash_ignores_branch_order(name, anchors, relations, equal):
    (first, second), _ = hash_queries(make_queries(name, anchors, relations))
    assert (first == second) == equal


def test_tiny_graph_gives_every_distinct_query_and_states_shortfall(tmp_path, caplog):
    graph = make_graph(["a r y", "b r y", "c s y", "d s y", "a s b", "c r d"], ["a r b"], ["b r c"])
    graph.save(tmp_path / "graph")
    write_queries(
        tmp_path / "queries",
        tmp_path / "graph",
        "train",
        [("3i", SHAPES["3i"]), ("loop", "?y : r1(?y, ?y)")],
        counts=5000,
    )
    # Only y has three incoming edges or more, and 3 of its 4 can be chosen in 4 ways.
    shortfalls = read_table_metadata(tmp_path / "queries" / "train.parquet")["shortfalls"]
    assert shortfalls == {"3i": {"wanted": 5000, "found": 4}, "loop": {"wanted": 5000, "found": 0}}
    assert "Found only 4 of 5,000 3i, 0 of 5,000 loop train queries." in caplog.text


def test_query_that_every_entity_answers_is_not_sampled():
    graph = make_graph(["a r a", "a r b", "a s b"])
    queries = TrainingSampler(graph.adjacency(TRAIN), 0, 10).sample("1p", get_formula("1p"), 1)
    assert [0, 0] not in np.hstack([queries.anchors, queries.relations]).tolist()
    assert len(queries) == 4


def test_training_answers_come_from_training_edges_and_survive_storage(umls, tmp_path):
    umls.save(tmp_path / "graph")
    write_queries(
        tmp_path / "queries",
        tmp_path / "graph",
        "train",
        [(name, SHAPES[name]) for name in ("3p", "2in")],
        counts={"3p": 300, "2in": 50},
        max_answers=20,
    )
    path = tmp_path / "queries" / "train.parquet"
    assert pq.read_schema(path).names == ["shape", "formula", "anchors", "relations", "answers", "answer_count"]
    loaded = TrainingQueries.load(path)
    assert [(queries.shape, len(queries)) for queries in loaded] == [("3p", 300), ("2in", 50)]
    for queries in loaded:
        true = compute_exact_answers(queries, umls.adjacency(TRAIN))
        assert queries.answer_count.tolist() == true.lengths.tolist()
        assert queries.answers.lengths.tolist() == true.lengths.clip(max=20).tolist()
        assert all(sampled <= complete for sampled, complete in zip(sets(queries.answers), sets(true), strict=True))


def test_betae_import_keeps_ids_and_samples_missing_shapes(tmp_path):
    def format_with_inverses(triples):
        return "".join(f"{h}\t{r}\t{t}\n{t}\t{r + 1}\t{h}\n" for h, r, t in triples)

    directory = tmp_path / "folder"
    directory.mkdir()
    (directory / "stats.txt").write_text("numentity: 5\nnumrelations: 4")
    for split, triples in {
        "train": [(0, 0, 1), (1, 2, 2), (3, 2, 4)],
        "valid": [(3, 0, 2)],
        "test": [(1, 2, 4)],
    }.items():
        (directory / f"{split}.txt").write_text(format_with_inverses(triples))
    pickles = {
        "id2ent": dict(enumerate("zyxwv")),
        "id2rel": {0: "+r", 1: "-r", 2: "+s", 3: "-s"},
        "test-queries": collections.defaultdict(set, {("e", ("r", "r")): {(0, (0, 2))}}),
    }
    for name, content in pickles.items():
        (directory / f"{name}.pkl").write_bytes(pickle.dumps(content))
    build_graph(tmp_path / "graph", GraphSource(betae=directory))
    write_queries(
        tmp_path / "queries",
        tmp_path / "graph",
        "test",
        [(name, SHAPES[name]) for name in ("2p", "1p")],
        betae=directory,
    )
    assert pq.read_table(tmp_path / "graph" / "entities.parquet")["key"].to_pylist() == list("zyxwv")
    assert pq.read_table(tmp_path / "graph" / "relations.parquet")["key"].to_pylist() == list("rrss")
    imported, sampled = EvaluationQueries.load(tmp_path / "queries" / "test.parquet")
    assert (imported.relations.tolist(), sets(imported.easy), sets(imported.hard)) == ([[0, 2]], [{2}], [{4}])
    assert len(sampled) == 2
