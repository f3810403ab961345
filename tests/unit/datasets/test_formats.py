"""Every format gives the same graph, and malformed input is never misread silently."""

import csv
import gzip
import http.server
import json
import os
import random
import re
import threading

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers.builders import invoke_cli
from helpers.graph_files import (
    COMPRESSORS,
    EDGE_CASE_NAMES,
    WRITERS,
    get_facts,
    join_rows,
    make_random_rows,
    make_tar,
    make_workbook,
    make_zip,
    to_delimited,
)

from openworld.datasets.loading import read_facts, read_graph, split_graph
from openworld.datasets.settings import GraphSource
from openworld.errors import OpenWorldError
from openworld.graph.knowledge_graph import TRAIN, KnowledgeGraph
from openworld.utils.escaping import format_csv

ROUNDS = int(os.environ.get("OPENWORLD_TEST_ROUNDS", "4"))
ROWS = make_random_rows(random.Random(0), [f"n{number}" for number in range(20)])


@pytest.fixture
def read_content(tmp_path):
    def write_and_read(name, content, **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_graph(tmp_path / name, **options)

    return write_and_read


@pytest.mark.parametrize("name", WRITERS)
def test_read_graph_round_trips_edge_case_names(read_content, name):
    for seed in range(ROUNDS):
        rng = random.Random(f"{name}{seed}")
        rows = make_random_rows(rng)
        suffix = rng.choice(list(COMPRESSORS))
        # The format is detected from content too, except for SIF and N3, which look like other formats.
        file_name = name if seed % 3 or name.endswith((".sif", ".n3")) else "download"
        assert get_facts(
            read_content(file_name + suffix, COMPRESSORS[suffix](file_name, WRITERS[name](rows))), "name"
        ) == set(rows), seed


def corrupt_lines(lines, separator, rng):
    """Return `lines` with a stray quote, a missing cell or another separator in one or two of them."""
    lines = list(lines)
    corruption = rng.choice(["opening quote", "two quotes", "short row", "other separator"])
    first_index, second_index = sorted(rng.sample(range(len(lines)), 2) if rng.random() < 0.7 else [0, 1])
    cell_pattern = rf'"[^"]*"|[^{separator}]+'
    cells = re.findall(cell_pattern, lines[first_index])
    cell_index = rng.randrange(len(cells))
    if "quote" in corruption:
        cells[cell_index] = '"' + cells[cell_index]
    if corruption == "two quotes":
        second_cells = re.findall(cell_pattern, lines[second_index])
        second_cells[cell_index % len(second_cells)] += '"'
        lines[second_index] = separator.join(second_cells)
    if corruption == "short row":
        del cells[cell_index]
    unused_separators = [candidate for candidate in "\t,;| " if candidate not in lines[first_index]]
    lines[first_index] = (
        rng.choice(unused_separators) if "other" in corruption and unused_separators else separator
    ).join(cells)
    return lines


@pytest.mark.parametrize("separator", "\t,;| ")
@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_corrupt_file_gives_same_facts_or_raises(read_content, separator, header, quoting):
    names = [name for name in EDGE_CASE_NAMES if '"' not in name]
    for seed in range(3 * ROUNDS):
        rng = random.Random(f"{separator}{header}{quoting}{seed}")
        rows = make_random_rows(rng, names)
        header_line, *lines = to_delimited(rows, delimiter=separator, quoting=quoting).decode().splitlines()
        lines = corrupt_lines(lines, separator, rng)
        try:
            actual = get_facts(read_content("edges.txt", "\n".join([header_line, *lines] if header else lines)))
        except OpenWorldError:
            continue
        # Where quotes are not syntax, a stray one is part of its name.
        assert {tuple(cell.replace('"', "") for cell in fact) for fact in actual} == set(rows), seed


@pytest.mark.parametrize(
    ("name", "content", "description"),
    [
        ("edges.csv", b"%PDF-1.7\n\xe2\xe3", "a PDF"),
        ("edges.xlsx", b"\xd0\xcf\x11\xe0\xa1\xb1", "an old or encrypted Office document"),
        ("edges.docx", make_zip({"[Content_Types].xml": "", "word/document.xml": ""}), "an office document"),
        ("edges.txt", "digraph G {\n a -> b\n}", "a Graphviz DOT file"),
        ("edges.gml", "graph [\n node [ id 0 ]\n]", "a GML file"),
        ("edges.xml", '<?xml version="1.0"?>\n<gexf xmlns="http://gexf.net/1.3"/>', "a GEXF file"),
        ("edges.owl", '<?xml version="1.0"?>\n<Ontology xmlns="http://www.w3.org/2002/07/owl#"/>', "OWL in OWL/XML"),
        ("edges.gz", gzip.compress(b"SQLite format 3\0"), "an SQLite database"),
    ],
    ids=range(8),
)
def test_unsupported_format_error_names_format(read_content, name, content, description):
    with pytest.raises(OpenWorldError, match=description):
        read_content(name, content)


def test_archive_provides_splits_and_reports_unread_members(read_content, tmp_path):
    parts = {"kg/train.txt": ROWS[:-4], "kg/dev.txt": ROWS[-4:-2], "kg/test.txt": [*ROWS[-2:], ("new", "r", "new")]}
    graph = read_content(
        "kg.zip", make_zip({name: join_rows(rows) for name, rows in parts.items()} | {"kg/other.txt": "x"})
    )
    assert graph.notes["triples"] == {"train": len(ROWS) - 4, "valid": 2, "test": 2}
    assert graph.read_report.format_warnings() == ["Not read: kg.zip: kg/other.txt."]
    unsplit_graph = read_facts(tmp_path / "kg.zip")
    assert (get_facts(unsplit_graph), set(unsplit_graph.split)) == ({*ROWS, ("new", "r", "new")}, {TRAIN})


@pytest.mark.parametrize("name", ["kg.zip", "kg.xlsx"])
def test_multiple_members_or_sheets_require_member_option(read_content, name):
    content = (
        make_zip({"a": join_rows(ROWS[:9]), "b": join_rows(ROWS)})
        if name == "kg.zip"
        else make_workbook(a=ROWS[:9], b=ROWS)
    )
    with pytest.raises(OpenWorldError, match=r"a, b\. .*`member: a`"):
        read_content(name, content)
    assert get_facts(read_content(name, content, member="b")) == set(ROWS)


def test_workbook_reads_node_sheet_and_integer_ids(read_content):
    content = make_workbook(
        Nodes=[["id", "name"], [1, "alder"], [2, "birch"]], Edges=[["from", "type", "to"], [1, "r", 2]]
    )
    assert get_facts(read_content("kg.xlsx", content), "name") == {("alder", "r", "birch")}


def test_kgx_jsonl_types_and_synonyms_survive_save_and_load(read_content, tmp_path):
    nodes = [
        {"id": "A:1", "name": "aspirin", "category": ["Drug", "Thing"], "synonym": ["ASA", "Bayer"]},
        {"id": "B:1"},
    ]
    edges = [
        {"subject": "A:1", "predicate": "p", "object": "B:1"},
        {"subject": "B:1", "predicate": "p", "object": "A:1", "negated": True},
    ]
    members = {
        f"{name}.jsonl": "\n".join(map(json.dumps, rows)).encode()
        for name, rows in (("nodes", nodes), ("edges", edges))
    }
    read_content("kg.tar.gz", make_tar(members)).save(tmp_path)
    graph = KnowledgeGraph.load(tmp_path)
    assert get_facts(graph, "name") == {("aspirin", "p", "B:1")}
    assert graph.entities["synonyms"].to_pylist() == [["ASA", "Bayer"], []]
    assert graph.entities["type"].to_pylist() == ["Drug|Thing", ""]


def test_graph_loads_without_synonyms_and_symmetric_columns(read_content, tmp_path):
    graph = read_content("edges.tsv", join_rows(ROWS))
    graph.save(tmp_path)
    for name, column in (("entities", "synonyms"), ("relations", "symmetric")):
        pq.write_table(pq.read_table(tmp_path / f"{name}.parquet").drop_columns(column), tmp_path / f"{name}.parquet")
    reloaded = KnowledgeGraph.load(tmp_path)
    assert (reloaded.fingerprint, reloaded.entities, reloaded.relations) == (
        graph.fingerprint,
        graph.entities,
        graph.relations,
    )


def test_marfan_archive_loads_names_types_and_synonyms(real_data):
    entities = read_graph(real_data / "eds_marfan_kg.tar.gz").entities.to_pylist()
    (marfan,) = (entity for entity in entities if entity["key"] == "MONDO:0007947")
    assert (marfan["name"], "MFS1" in marfan["synonyms"]) == ("Marfan syndrome", True)
    assert "biolink:Disease" in marfan["type"].split("|")


@pytest.mark.slow
def test_published_files_load_without_read_options(real_data):
    paths = [*real_data.glob("grail/*/*.txt"), *real_data.glob("codex-s/*.txt"), real_data / "NELL995/test.txt"]
    for path in paths:
        assert len(read_graph(path).triples) == len(set(path.read_text().splitlines())), path


def test_read_graph_accepts_file_lists_and_in_memory_tables(read_content, tmp_path):
    expected = read_content("all.tsv", join_rows(ROWS)).fingerprint
    (tmp_path / "a.tsv").write_bytes(join_rows(ROWS[:25]))
    (tmp_path / "b.json").write_text(json.dumps(ROWS[20:]))
    table = pd.DataFrame(ROWS, columns=["subject", "predicate", "object"])
    sources = [
        [tmp_path / "a.tsv", tmp_path / "b.json"],
        table,
        pd.DataFrame(ROWS),
        pa.table(table),
        ROWS,
        np.array(ROWS),
    ]
    assert [read_graph(source).fingerprint for source in sources] == [expected] * len(sources)
    with pytest.raises(OpenWorldError, match=r"row 2: .*tail is empty"):
        read_graph(pd.DataFrame({"head": ["a", "b"], "relation": "r", "tail": [1, None]}))


def test_list_input_files_includes_sibling_name_files(tmp_path):
    names = ["edges.tsv", "train2id.txt", "nodes.tsv", "entity2id.txt", "relation2id.txt"]
    for name in names:
        (tmp_path / name).touch()
    assert [
        path.name for path in GraphSource(triples=[tmp_path / name for name in names[:2]]).list_input_files()
    ] == names


def test_blank_nodes_of_different_files_are_distinct(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.nt").write_text(f"_:x <http://e.org/p> <http://e.org/{name}> .")
    assert read_graph([tmp_path / "a.nt", tmp_path / "b.nt"]).entity_count == 4


def test_split_graph_assigns_both_symmetric_directions_to_one_split(read_content):
    relation = ROWS[0][1]
    graph = split_graph(read_content("edges.tsv", join_rows(ROWS), symmetric=[relation]), test=0.4)
    assert get_facts(graph) == set(ROWS) | {row[::-1] for row in ROWS if row[1] == relation}
    splits = dict(zip(map(tuple, graph.triples.tolist()), graph.split, strict=True))
    symmetric = [row for row in splits if graph.relations["symmetric"][row[1] // 2].as_py()]
    assert len({splits[row] for row in symmetric}) > 1
    assert all(splits[row] == splits[row[::-1]] for row in symmetric)


def test_held_out_reverse_of_symmetric_training_edge_is_dropped(read_content):
    members = {"train.txt": "a r b\nb r c\nc r d", "valid.txt": "b r a\na r c", "test.txt": "c r a\na r d"}
    assert read_content("kg.zip", make_zip(members), symmetric="r").notes["triples"] == {
        "train": 6,
        "valid": 2,
        "test": 2,
    }


@pytest.mark.parametrize(
    "content",
    [
        "Source,Target,Type,Label\na,b,Undirected,near\na,b,Directed,sees",
        '<graphml><graph edgedefault="undirected"><edge source="a" target="b" label="near"/>'
        '<edge source="a" target="b" label="sees" directed="true"/></graph></graphml>',
        "[Term]\nid: a\nrelationship: near b\nrelationship: sees b\n\n[Typedef]\nid: near\nis_symmetric: true",
    ],
    ids=["Gephi", "GraphML", "OBO"],
)
def test_read_graph_detects_symmetric_relations(read_content, content):
    graph = read_content("graph", content)
    assert get_facts(graph) == {("a", "near", "b"), ("b", "near", "a"), ("a", "sees", "b")}
    assert graph.relations["symmetric"].to_pylist() == [True, False]


def test_control_characters_are_escaped_in_output(read_content, tmp_path):
    name = "elm\x1b[2J\x9b\u202e"
    assert (name, "r", "fir") in get_facts(read_content("edges.tsv", join_rows([(name, "r", "fir")])))
    with pytest.raises(OpenWorldError) as raised:
        read_content("broken.tsv", join_rows([(name, "r", "fir"), *ROWS]), columns=["a", "b", "c"])
    for text in (invoke_cli("check", tmp_path / "edges.tsv"), str(raised.value), format_csv([[name]])):
        assert "elm" in text
        assert text.replace("\n", "").isprintable()


def test_archive_members_are_not_written_to_disk(read_content, tmp_path):
    (tmp_path / "deep").mkdir()
    for name in ("../escaped.tsv", str(tmp_path / "escaped.tsv")):
        for content in (make_tar({name: join_rows(ROWS)}), make_zip({name: join_rows(ROWS)})):
            assert get_facts(read_content("deep/archive", content)) == set(ROWS)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["archive", "deep"]


def test_remote_contexts_and_external_entities_are_not_fetched(read_content, tmp_path):
    requests = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_error(404)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/x"
        (tmp_path / "secret").write_text("secret")
        edge = '<graphml><graph><edge source="a" target="b"><data key="label">{}</data></edge></graph></graphml>'
        rdf = '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">&x;</rdf:RDF>'
        for content in (
            json.dumps({"@context": url, "@id": "a", "knows": "b"}),
            json.dumps({"@context": {"@version": 1.1, "@import": url}, "@id": "a"}),
            f'<!DOCTYPE graphml [<!ENTITY x SYSTEM "{url}">]>{edge.format("&x;")}',
            f'<!DOCTYPE graphml [<!ENTITY x SYSTEM "{tmp_path}/secret">]>{edge.format("&x;")}',
            f'<!DOCTYPE rdf:RDF [<!ENTITY x SYSTEM "{url}">]>{rdf}',
        ):
            with pytest.raises(OpenWorldError, match="never fetched"):
                read_content("graph", content)
        assert get_facts(read_content("graph", f'<!DOCTYPE graphml SYSTEM "{url}">{edge.format("r")}')) == {
            ("a", "r", "b")
        }
        server.shutdown()
    assert requests == []
