"""The readers keep different things apart, keep one thing whole, and ask where a file does not say."""

import json

import pytest
from helpers.builders import ROOT, invoke_cli
from helpers.graph_files import get_facts

from openworld.datasets.loading import read_facts
from openworld.errors import OpenWorldError, ReadOptionError

pytestmark = pytest.mark.usefixtures("working_directory")

INPUTS = ROOT / "tests/files/inputs"
TURTLE = "@prefix : <http://e.org/> . @prefix owl: <http://www.w3.org/2002/07/owl#> .\n"
SUBCLASS = "<http://www.w3.org/2000/01/rdf-schema#subClassOf>"


def write_file(name, text):
    with open(name, "w") as file:
        file.write(text)
    return name


def get_requested_option(source, **options):
    with pytest.raises(ReadOptionError) as raised:
        read_facts(source, **options)
    return raised.value.option


def test_id_with_several_names_is_refused():
    path = INPUTS / "placeholder-id.tsv"
    assert get_requested_option(path) == "merge_ids"
    assert read_facts(path, columns=["source_name", "relation_type", "target_name"]).entity_count == 6
    merged = read_facts(path, merge_ids=True)
    assert merged.entities.to_pylist()[0]["synonyms"] == ["bark mould", "root rot"]
    assert "None:None" in merged.read_report.remarks[0]


@pytest.mark.parametrize("options", [[], ["--columns", "x_id,relation,y_id"]])
def test_ids_that_repeat_between_types_are_distinct(options):
    summary = json.loads(invoke_cli("check", INPUTS / "types-x-y.csv", *options, "--json"))
    assert (summary["entities"], summary["named_entities"], summary["triples"]) == (5, 5, 3)


def test_names_files_with_overlapping_ids_are_refused():
    edges = write_file("e.csv", "1,buys,2\n2,buys,1\n")
    names = [write_file(f"{kind}.csv", f"id,name,type\n1,first {kind},{kind}\n") for kind in ("shop", "item")]
    assert get_requested_option(edges, names=names) == "merge_ids"


def test_repeated_id_in_names_file_keeps_every_type():
    names = write_file("n.csv", "id,name,type\na,Ann,Chef\na,Ann,Pilot\n")
    graph = read_facts(write_file("e.csv", "a,r,b\n"), names=names)
    assert (graph.entities["type"].to_pylist(), len(graph.read_report.remarks)) == (["Chef|Pilot", ""], 1)


def test_neo4j_id_space_is_shared_between_files():
    files = [
        write_file("knows.csv", ":START_ID(Person),:END_ID(Person),:TYPE\n1,2,KNOWS\n"),
        write_file("roles.csv", ":START_ID(Person),:END_ID(Film),:TYPE\n1,1,ACTED_IN\n"),
    ]
    assert read_facts(files).entities["key"].to_pylist() == ["Film::1", "Person::1", "Person::2"]


def test_lists_in_cells_require_list_separator():
    path = INPUTS / "list-cells.tsv"
    assert get_requested_option(path) == "list_separator"
    facts = get_facts(read_facts(path, list_separator=";"))
    assert (len(facts), {tail for _, _, tail in facts}) == (8, {"T:1", "T:2", "T:3"})
    assert len(read_facts(path, list_separator=False).triples) == 4


@pytest.mark.parametrize(
    ("name", "columns", "relation_count"), [("id-first.tsv", [3, 2, 4], 2), ("stops.csv", [3, 1, 5], 3)]
)
def test_wide_table_without_header_requires_columns(name, columns, relation_count):
    with pytest.raises(ReadOptionError) as raised:
        read_facts(INPUTS / name)
    assert (raised.value.option, raised.value.value) == ("columns", "[HEAD, RELATION, TAIL]")
    rows = [line.replace(",", "\t").split("\t") for line in (INPUTS / name).read_text().splitlines()]
    graph = read_facts(INPUTS / name, columns=columns)
    assert get_facts(graph) == {tuple(row[column - 1] for column in columns) for row in rows}
    assert graph.relations.num_rows == relation_count


def test_columns_count_blank_columns_and_allow_further_cells():
    path = write_file("e.csv", "a,,r,b,x,y\nb,,r,c\nc,,s,a\nc,,r,d,z\nd,,s,a\n")
    assert len(get_facts(read_facts(path, columns=[1, 3, 4]))) == 5
    with pytest.raises(OpenWorldError, match="column 2"):
        read_facts(path, columns=[1, 2, 3])


@pytest.mark.parametrize("space", ["\xa0", "  ", "\u2009", " \u200b"])
def test_unusual_space_does_not_split_entity(space):
    edges = write_file("e.tsv", f"tall elm\tr\tfir\ntall{space}elm\tr\told{space}oak\n")
    graph = read_facts(edges, names=write_file("n.tsv", f"id\tname\ntall{space}elm\tElm\nold oak\tOak\n"))
    assert get_facts(graph, "name") == {("Elm", "r", "fir"), ("Elm", "r", "Oak")}
    assert (graph.isolated_entities.num_rows, len(graph.read_report.remarks)) == (0, 1)


@pytest.mark.parametrize(
    "text",
    ["id,name,type\na\nb\nc,Cy,Chef\nd\n", "a\tAnn\nc\tCy\tChef\nb\tBo\nd\tDi\n", "a\nc,Cy,Chef\nb,Bo,Chef\nd,Di\n"],
)
def test_names_file_with_short_rows_loads(text):
    graph = read_facts(write_file("e.csv", "a,r,b\nb,r,c\n"), names=write_file("n.txt", text))
    assert graph.entities.to_pylist()[2] == {"key": "c", "name": "Cy", "type": "Chef", "synonyms": []}
    assert graph.isolated_entities["key"].to_pylist() == ["d"]


@pytest.mark.parametrize(
    ("cells", "expected", "remark_count"),
    [
        (["1", "+2", "n/a"], [("1", "integer"), ("2", "integer")], 0),
        (["1,5", "2", ""], [("1.5", "decimal"), ("2", "integer")], 0),
        (["1,250", "2,500", ""], [("1,250", ""), ("2,500", "")], 1),
        (["1.250", "2", "3"], [("1.250", ""), ("2", "integer"), ("3", "integer")], 1),
        (["14/03/2001", "", ""], [("14/03/2001", "")], 1),
        (["007", "12", ""], [("007", ""), ("12", "")], 0),
        (["1", "2", "many"], [("1", "integer"), ("2", "integer"), ("many", "")], 1),
        (["TRUE", "False", ""], [("true", "boolean"), ("false", "boolean")], 0),
        (["2020-01-02", "2020-01-02 03:04:05", ""], [("2020-01-02", "date"), ("2020-01-02T03:04:05", "dateTime")], 0),
    ],
)
def test_node_columns_become_typed_attributes(cells, expected, remark_count):
    text = "id;name;size\n" + "".join(f"{key};{key.upper()};{cell}\n" for key, cell in zip("abc", cells, strict=True))
    graph = read_facts(write_file("e.csv", "a,r,b\nb,r,c\n"), names=write_file("n.csv", text))
    assert [(row["value"], row["datatype"].rpartition("#")[2]) for row in graph.attributes.to_pylist()] == expected
    assert len(graph.read_report.remarks) == remark_count


@pytest.mark.parametrize(
    ("text", "name", "attributes"),
    [
        ("id,age\na,3\n", "a", ["age"]),
        ("itemID,itemName,shopID\na,Ann,3\n", "Ann", ["itemName", "shopID"]),
        ("a,Ann,Rome,3\n", "Ann", []),
    ],
)
def test_unknown_node_column_is_neither_name_nor_type(text, name, attributes):
    graph = read_facts(write_file("e.csv", "a,r,b\n"), names=write_file("n.csv", text))
    assert graph.entities.to_pylist()[0] == {"key": "a", "name": name, "type": "", "synonyms": []}
    assert (graph.attributes["attribute"].to_pylist(), graph.isolated_entities.num_rows) == (attributes, 0)


def test_kgtk_literals_become_attributes():
    rows = [("node1", "label", "node2"), ("a", "r", "b"), ("a", "n", "12"), ("a", "t", "'oak'@en")]
    rows += [("a", "d", "^2020-01-02T00:00:00Z/11"), ("a", "s", '"12"')]
    attributes = read_facts(write_file("e.tsv", "".join("\t".join(row) + "\n" for row in rows))).attributes
    assert [(row["value"], row["datatype"].rpartition("#")[2], row["language"]) for row in attributes.to_pylist()] == [
        ("2020-01-02T00:00:00Z", "dateTime", ""),
        ("12", "integer", ""),
        ("12", "", ""),
        ("oak", "", "en"),
    ]


def test_obo_qualifiers_and_default_namespace_are_applied():
    graph = read_facts(INPUTS / "qualifiers.obo")
    assert get_facts(graph, "name") == {("feather", "is_a", "body"), ("other", "is_a", "body")}
    assert graph.false_edges.to_pylist() == [{"head": "T:1", "relation": "has_part", "tail": "T:2"}]
    assert sum(count for reason, count in graph.read_report.skipped_counts.items() if "links" in reason) == 2
    assert {*graph.entities["type"].to_pylist(), *graph.isolated_entities["type"].to_pylist()} == {"anatomy"}
    assert json.loads(invoke_cli("facts", "wing", "--graph", INPUTS / "qualifiers.obo", "--json")) == []


@pytest.mark.parametrize(
    ("restriction", "is_true", "is_false"),
    [
        ("owl:someValuesFrom :b", True, False),
        ("owl:hasValue :b", True, False),
        ("owl:onClass :b ; owl:minQualifiedCardinality 2", True, False),
        ("owl:onClass :b ; owl:qualifiedCardinality 0", False, True),
        ("owl:onClass :b ; owl:maxQualifiedCardinality 2", False, False),
        ("owl:allValuesFrom :b", False, False),
    ],
)
def test_owl_restriction_states_edge_only_if_it_requires_one(restriction, is_true, is_false):
    text = f"{TURTLE}:p a owl:SymmetricProperty ."
    text += f":a {SUBCLASS} [ a owl:Restriction ; owl:onProperty :p ; {restriction} ] ."
    graph = read_facts(write_file("o.ttl", text))
    expected = {("a", "p", "b"), ("b", "p", "a")} if is_true else set()
    assert {fact for fact in get_facts(graph, "name") if fact[1] == "p"} == expected
    assert graph.false_edges.num_rows == is_false


def test_check_accepts_inference_graph_without_last_relation():
    files = write_file("t.csv", "a,r,b\nb,s,c\n"), write_file("i.csv", "x,r,y\n")
    summary = json.loads(invoke_cli("check", files[0], "--set", f"inference: {files[1]}", "--json"))
    assert summary["commonest_relations"] == {"r": 1, "s": 0}


@pytest.mark.parametrize(
    ("key", "label", "is_skipped"), [("Total", "", True), ("", "Sum:", True), ("Total", "Oil", False)]
)
def test_last_row_of_sums_in_names_file_is_no_entity(key, label, is_skipped):
    names = write_file("names.csv", f"id,name,staff\na,Ann,1\nb,Bob,2\n{key},{label},3\n")
    graph = read_facts([("a", "knows", "b")], names=names)
    assert graph.isolated_entities["key"].to_pylist() == ([] if is_skipped else ["Total"])
    assert graph.attributes.num_rows == (2 if is_skipped else 3)
