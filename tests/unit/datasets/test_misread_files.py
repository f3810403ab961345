"""The readers handle small files that are easy to misparse. Most contain the same 8 facts."""

import json
from pathlib import Path

import pytest
from helpers.builders import invoke_cli
from helpers.graph_files import get_facts

from openworld.datasets.gold_lists import read_gold_list
from openworld.datasets.loading import read_facts, read_graph
from openworld.errors import OpenWorldError
from openworld.graph.name_index import NameIndex

FILES = Path(__file__).parents[2] / "files"
FOREST = {
    ("alder", "shades", "birch"),
    ("birch", "shades", "cedar"),
    ("cedar", "feeds", "alder"),
    ("dogwood", "feeds", "birch"),
    ("elm", "shades", "alder"),
    ("fir", "feeds", "elm"),
    ("alder", "feeds", "fir"),
    ("cedar", "shades", "dogwood"),
}
RING = {("alder", "shades", "birch"), ("birch", "shades", "cedar"), ("cedar", "feeds", "alder")}
IDS = {
    "alder": "0",
    "birch": "1",
    "cedar": "2",
    "dogwood": "3",
    "elm": "4",
    "fir": "5",
    "shades": "0",
    "feeds": "1",
}


def read_named_facts(file, **options):
    return get_facts(read_facts(FILES / file, **options), "name")


def make_single_relation_facts(relation, prefix=""):
    return {(prefix + head, relation, prefix + tail) for head, _, tail in FOREST}


FOREST_FILES = """lone-node.sif frame-default.tsv gephi-kind.csv edges.jsonl triples.json forest.graphml one-file.tar.gz
    edges.zip edges.xlsx aligned.txt excel-unicode.txt utf16-no-bom.txt comment-three-words.txt"""
EXPECTED_FACTS = {
    **dict.fromkeys(FOREST_FILES.split(), FOREST),
    **dict.fromkeys(("quads.nq", "ntriples-in-txt.txt", "forest.owl"), RING),
    "leading-quote.csv": FOREST | {('"Old" elm', "feeds", "fir"), ("Old elm", "shades", "fir")},
    "backslash-quotes.csv": FOREST | {('the "old" elm', "feeds", "fir")},
    "many-targets.sif": RING | {("alder", "shades", "cedar"), ("birch", "shades", "elm"), ("cedar", "feeds", "fir")},
    "weights.csv": make_single_relation_facts("weights"),
    "two-columns.csv": make_single_relation_facts("two-columns"),
    "two-columns-spaced-names.csv": make_single_relation_facts("two-columns-spaced-names", "Red "),
    "forest.obo": {("alder", "is_a", "tree")},
    "windows-1252.csv": FOREST | {("érable", "shades", "frêne")},
    "neo-negated.tsv": {("T:1", "feeds", "T:2")},
    "kgtk-literals.tsv": {("alder", "P1", "Q2"), ("Q2", "P1", "Q3")},
    "short_edges.tsv": {("alder", "biolink:feeds", "birch"), ("birch", "biolink:feeds", "cedar")},
    "nbsp.tsv": FOREST | {("elm", "feeds", "birch"), ("tall\xa0elm", "feeds", "birch")},
    "typed-ids.csv": {
        ("tree::0", "feeds", "moth::0"),
        ("tree::1", "feeds", "moth::0"),
        ("tree::1", "feeds", "moth::1"),
        ("tree::0", "shades", "tree::1"),
    },
    "semicolon-header-commas.csv": {
        ("alder, red", "shades", "birch, grey"),
        ("birch, grey", "shades", "cedar, blue"),
        ("cedar, blue", "feeds", "alder, red"),
        ("elm, white", "feeds", "alder, red"),
    },
}


@pytest.mark.parametrize("file", EXPECTED_FACTS)
def test_read_facts_returns_expected_facts(file):
    assert {
        tuple(cell.replace("Alder", "alder") for cell in fact) for fact in read_named_facts(file)
    } == EXPECTED_FACTS[file]


@pytest.mark.parametrize(
    ("file", "error_pattern", "options", "expected_count"),
    [
        ("open-quote.csv", "line 4: a quote.*`quotes: false`", {"quotes": False}, 9),
        ("mixed-sep.txt", "line 1: .*alder shades birch.*`skip: 1`", {"skip": 1}, 7),
        ("frame-index-no-header.tsv", "3: 2 distinct, such as shades . feeds.*`columns: ", {"columns": [2, 3, 4]}, 8),
        ("sparql-labels.csv", r"2 \(itemLabel\): 6 distinct.*`columns: ", {"columns": ["item", "parent"]}, 8),
        ("confidence-zero.tsv", "`at_least: ", {"at_least": {4: 0.7}}, 4),
        ("confidence-zero.tsv", "`at_least: ", {"at_least": {4: 0}}, 8),
        ("header-word-is-entity.csv", "line 1: .*header or a fact.*`header: true`", {"header": True}, 33),
    ],
)
def test_ambiguous_file_raises_and_suggested_option_resolves_it(file, error_pattern, options, expected_count):
    with pytest.raises(OpenWorldError, match=f"(?s){error_pattern}"):
        read_named_facts(file)
    assert len(read_named_facts(file, **options)) == expected_count


def test_openke_reads_relation_last_and_sibling_names():
    assert get_facts(read_graph(FILES / "train2id.txt")) == {tuple(map(IDS.get, fact)) for fact in FOREST}
    assert read_named_facts("train2id.txt") == {(head, IDS[relation], tail) for head, relation, tail in FOREST}


@pytest.mark.parametrize(("names", "third_name"), [("entity2id.txt", "cedar"), ("entity2id-numeric-names.txt", "4")])
def test_names_file_accepts_name_before_id(names, third_name):
    graph = read_graph(FILES / "ids.tsv", names=FILES / names)
    assert graph.entities["name"].to_pylist() == ["alder", "birch", third_name, "dogwood", "elm", "fir"]


def test_neptune_label_is_read_as_type():
    entities = read_graph(FILES / "neptune-edges.csv", names=FILES / "neptune-nodes.csv").entities
    assert entities["type"].to_pylist() == ["tree", "tree", "moth"]
    assert entities["name"].to_pylist() == ["ALD", "BIR", "RED"]


@pytest.mark.parametrize(
    ("file", "expected"),
    [
        ("gold-one-line.txt", ["alder", "birch", "elm"]),
        ("gold-1252.txt", ["birch", "érable"]),
        ("gold-utf16.txt", ["alder", "birch"]),
    ],
)
def test_read_gold_list_resolves_every_name(file, expected):
    entities = NameIndex(read_graph(FILES / "gold-graph.tsv").entities, "entity")
    rows, missing = read_gold_list(FILES / file, entities)
    assert ([entities.keys[row] for row in rows], missing) == (expected, [])


def test_resolve_index_trims_no_break_space():
    entities = NameIndex(read_graph(FILES / "nbsp.tsv").entities, "entity")
    assert entities.keys[entities.resolve_index("elm\xa0")] == "elm"


def test_check_reports_skipped_input_and_accepts_suggested_option():
    summary = json.loads(invoke_cli("check", FILES / "confidence-zero.tsv", "--set", "at_least: {4: 0.7}", "--json"))
    assert (summary["other_columns"], summary["set_aside"]) == (["column 4"], {"rows with column 4 below 0.7": 4})
    assert 'Lines passed over:\n  "# made today"' in invoke_cli("check", FILES / "comment-three-words.txt")
    with pytest.raises(OpenWorldError, match="that is --set 'header: true'"):
        invoke_cli("check", FILES / "header-word-is-entity.csv")
