"""The readers recognise the export formats of other tools."""

import gzip
import json

import numpy as np
import pandas as pd
import pytest
from helpers.builders import QUICK_CONFIG, ROOT, invoke_cli, read_graph_with_names, run_jobs

from openworld.datasets.betae import read_pickle
from openworld.datasets.catalogue import fetch_split_files, load_catalogue
from openworld.errors import OpenWorldError
from openworld.graph.knowledge_graph import KnowledgeGraph


def read_files(tmp_path, **files):
    """Write `files` (edges first, then names), and return the graph's facts by name and its entity types."""
    paths = [tmp_path / name.replace("_dot_", ".") for name in files]
    for path, text in zip(paths, files.values(), strict=True):
        path.write_bytes(gzip.compress(text.encode()) if path.suffix == ".gz" else text.encode())
    graph = read_graph_with_names(paths[0], *(path for path in paths[1:] if "_nodes" not in path.name))
    names, relations = graph.entities["name"].to_pylist(), graph.relations["name"].to_pylist()
    facts = sorted((names[head], relations[relation // 2], names[tail]) for head, relation, tail in graph.triples)
    return facts, sorted(zip(names, graph.entities["type"].to_pylist(), strict=True))


def test_hetionet_layout_gives_names_and_types(tmp_path):
    assert read_files(
        tmp_path,
        edges_dot_sif_dot_gz="source\tmetaedge\ttarget\nGene::1\tGr>G\tSide Effect::C 1\n",
        nodes_dot_tsv="id\tname\tkind\nGene::1\tA1BG\tGene\nSide Effect::C 1\tHeadache\tSide Effect\n",
    ) == ([("A1BG", "Gr>G", "Headache")], [("A1BG", "Gene"), ("Headache", "Side Effect")])


def test_drkg_types_are_parsed_from_keys(tmp_path):
    fact = ("Disease::SARS-CoV2 E", "bioarx::Covid2_acc_host_gene::Disease:Gene", "Gene::8546")
    assert read_files(tmp_path, drkg_dot_tsv="\t".join(fact)) == ([fact], [(fact[0], "Disease"), (fact[2], "Gene")])


def test_primekg_nodes_with_same_name_are_distinct(tmp_path):
    header = "relation,display_relation,x_index,x_id,x_type,x_name,x_source,y_index,y_id,y_type,y_name,y_source\n"
    rows = 'causes,c,0,9,drug,"a, b",S,1,9,disease,pain,S\ncauses,c,0,9,drug,"a, b",S,2,9,effect,pain,S\n'
    facts, types = read_files(tmp_path, kg_dot_csv=header + rows)
    assert facts == [("a, b", "causes", "pain")] * 2
    assert types == [("a, b", "drug"), ("pain", "disease"), ("pain", "effect")]


def test_kgx_discovers_node_file_and_skips_negated_edges(tmp_path):
    facts, types = read_files(
        tmp_path,
        x_edges_dot_tsv="id\tsubject\tpredicate\tobject\tnegated\n1\tA:1\tp\tB:1\t\n2\tB:1\tp\tA:1\tTrue\n",
        x_nodes_dot_tsv="id\tcategory\tname\nA:1\tbiolink:Drug\taspirin\nB:1\tbiolink:Disease\tfever\n",
    )
    assert (facts, types[0]) == ([("aspirin", "p", "fever")], ("aspirin", "biolink:Drug"))
    assert json.loads(invoke_cli("check", tmp_path / "x_edges.tsv", "--json"))["set_aside"] == {"negated edges": 1}


def test_neo4j_id_spaces_are_distinct(tmp_path):
    assert read_files(
        tmp_path,
        roles_dot_csv=":END_ID(Film),role,:START_ID(Person),:TYPE\n1,Neo,1,ACTED_IN\n",
        people_dot_csv="personId:ID(Person),name,:LABEL\n1,Keanu,Actor\n",
        films_dot_csv="filmId:ID(Film),title,:LABEL\n1,The Matrix,Film\n",
    ) == ([("Keanu", "ACTED_IN", "The Matrix")], [("Keanu", "Actor"), ("The Matrix", "Film")])


def test_apoc_reads_nodes_and_edges_from_one_file(tmp_path):
    text = "_id,_labels,name,_start,_end,_type\n0,:User,Ann,,,\n1,:User:Admin,Bob,,,\n,,,0,1,KNOWS\n"
    assert read_files(tmp_path, all_dot_csv=text) == (
        [("Ann", "KNOWS", "Bob")],
        [("Ann", "User"), ("Bob", "User|Admin")],
    )


def test_neo4j_headers_accept_options_and_data_types(tmp_path):
    assert read_files(
        tmp_path,
        roles_dot_csv=":START_ID(Person),:END_ID(Movie),:TYPE\n1,1,ACTED_IN\n",
        films_dot_csv="id:ID(Movie){label:Movie},title\n1,The Matrix\n",
    )[1] == [("Person::1", "Person"), ("The Matrix", "Movie")]
    text = "_id:id,_labels:label,name:string,_start:id,_end:id,_type:label\n0,:User,Ann,,,\n,,,0,1,KNOWS\n"
    assert read_files(tmp_path, all_dot_csv=text)[0] == [("Ann", "KNOWS", "1")]


@pytest.mark.parametrize(
    "document",
    [
        {
            "elements": {
                "nodes": [{"data": {"id": "1", "name": "Ann"}}],
                "edges": [{"data": {"source": 1, "target": 2, "interaction": "knows"}}],
            }
        },
        {"graphs": [{"nodes": [{"id": "1", "lbl": "Ann"}], "edges": [{"sub": "1", "pred": "knows", "obj": "2"}]}]},
        [
            {"type": "node", "id": "1", "labels": ["User"], "properties": {"name": "Ann"}},
            {"type": "relationship", "id": "0", "label": "knows", "start": {"id": "1"}, "end": {"id": "2"}},
        ],
        {
            "head": {},
            "results": {
                "bindings": [
                    {
                        key: {"type": "uri", "value": value}
                        for key, value in zip("spo", ["Ann", "knows", "2"], strict=True)
                    }
                ]
            },
        },
    ],
    ids=["Cytoscape", "OBO Graphs", "APOC", "SPARQL"],
)
def test_json_export_formats_give_same_fact(tmp_path, document):
    assert read_files(tmp_path, g_dot_json=json.dumps(document))[0] == [("Ann", "knows", "2")]


@pytest.mark.parametrize("names", [{"Q1": {"label": "Ann", "description": "?"}}, {"Q1": "Ann"}])
def test_names_are_read_from_json(tmp_path, names):
    assert read_files(tmp_path, e_dot_tsv="Q1\tr\tQ2", n_dot_json=json.dumps(names))[0] == [("Ann", "r", "Q2")]


def test_turtle_and_n_triples_agree_and_skip_literals(tmp_path):
    label = "<http://www.w3.org/2000/01/rdf-schema#label>"
    turtle = f'@prefix e: <http://e.org/> .\ne:a e:knows e:Zo%C3%AB ; e:age 3 ; {label} "Anne"@fr, "Ann"@en .'
    triples = f'<http://e.org/a> <http://e.org/knows> <http://e.org/Zo%C3%AB> .\n<http://e.org/a> {label} "Ann" .\n'
    assert read_files(tmp_path, g_dot_ttl=turtle) == read_files(tmp_path, g_dot_nt_dot_gz=triples)
    assert read_files(tmp_path, g_dot_ttl=turtle)[0] == [("Ann", "knows", "Zoë")]
    with pytest.raises(OpenWorldError, match=r"cannot be read as N-Triples.*line 1"):
        read_files(tmp_path, g_dot_nt="<a> <b> .")


def test_names_file_without_matching_keys_raises(tmp_path):
    with pytest.raises(OpenWorldError, match=r"n\.tsv matches no key.*'x'.*'a'"):
        read_files(tmp_path, e_dot_tsv="a\tr\tb\n", n_dot_tsv="id\tname\nx\tEx\n")


@pytest.mark.parametrize("name", ["hetionet", "drkg"])
def test_download_error_names_file_and_data_directory(name, tmp_path, monkeypatch):
    def raise_connection_error(*arguments, **options):
        raise ConnectionError

    monkeypatch.setattr("pooch.retrieve", raise_connection_error)
    monkeypatch.setenv("OPENWORLD_DATA", str(tmp_path))
    with pytest.raises(OpenWorldError, match=f"as {next(iter(load_catalogue()[name]['files']))} .*OPENWORLD_DATA"):
        fetch_split_files(load_catalogue()[name])


def read_stored_queries(dataset, split, shapes):
    table = pd.read_parquet(dataset / "queries" / f"{split}.parquet")
    columns = ["anchors", "relations", *(["answer_count"] if split == "train" else ["easy", "hard"])]
    rows = table[table["shape"].isin(shapes)][["shape", *columns]].itertuples(index=False)
    return sorted(tuple(np.asarray(cell).tolist() for cell in row) for row in rows)


@pytest.mark.slow
def test_betae_export_round_trips_graph_queries_and_answers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shapes = ["1p", "3p", "ip", "pi", "up", "2u", "inp", "pin", "pni", "3in"]
    queries = QUICK_CONFIG["queries"] | {"shapes": [*shapes, "3c"], "train_shapes": shapes, "max_answers": 3}
    config = QUICK_CONFIG | {
        "queries": queries,
        "methods": ["gqe"],
        "settings": {"gqe": {"steps": 1, "validations": 1}},
    }
    first, second = (tmp_path / "results" / name / name for name in ("first", "second"))
    run_jobs(config | {"name": "first", "graphs": {"first": {"triples": ROOT / "data/umls/all.tsv"}}})
    assert "cannot hold: 3c." in invoke_cli("export", first, "betae", "--format", "betae")
    run_jobs(config | {"name": "second", "graphs": {"second": {"betae": "betae"}}})
    assert KnowledgeGraph.load(first / "graph").fingerprint == KnowledgeGraph.load(second / "graph").fingerprint
    for split in ("train", "valid", "test"):
        assert read_stored_queries(first, split, shapes) == read_stored_queries(second, split, shapes)
    assert max(map(len, read_pickle(tmp_path / "betae/train-answers.pkl").values())) > 3


@pytest.mark.slow
def test_published_betae_directory_imports_trains_and_evaluates(real_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = {
        "graphs": {"qa": {"betae": real_data / "wn18rr-qa"}},
        "methods": ["gqe"],
        "queries": {"shapes": ["3i"], "train_shapes": ["1p", "3i"], "train": 500, "tune": 5},
        "settings": {"gqe": {"steps": 5, "dim": 8, "validations": 1}},
        "predictors": {"complex": {"rank": 2, "steps": 1, "n3": 0.01, "validations": 1}},
    }
    run_jobs(config)
    dataset = tmp_path / "results" / "default" / "qa"
    link = ("e", ("r",))
    published_queries = read_pickle(real_data / "wn18rr-qa/test-queries.pkl")[link, link, link]
    hard_answers = read_pickle(real_data / "wn18rr-qa/test-hard-answers.pkl")
    ranks = pd.read_parquet(dataset / "gqe/seed0/ranks.parquet").query("split == 'test' and kind == 'hard'")
    assert len(ranks) == sum(len(hard_answers[query]) for query in published_queries)
