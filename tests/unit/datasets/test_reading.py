"""The table readers return the same triples for every dialect, and raise on ambiguous input."""

import gzip
import json

import pandas as pd
import pytest
from helpers.builders import read_graph_with_names
from helpers.graph_files import get_facts

from openworld.datasets.io.decompression import extract_single_file
from openworld.datasets.loading import read_graph
from openworld.datasets.readers.dispatch import read_triples
from openworld.datasets.settings import ReadOptions
from openworld.errors import OpenWorldError, ReadOptionError

ROWS = [("Ann Lee", "knows", "Bob"), ("Bob", "knows", "Zoë"), ("Zoë", "likes", "007"), ("007", "knows", "Ann Lee")]


def join_lines(separator, rows=ROWS, end="\n"):
    return "".join(separator.join(row) + end for row in rows)


def read_rows(tmp_path, content, name="edges.txt", **options):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    file = read_triples(extract_single_file(path), ReadOptions(**options))
    return [tuple(row.values()) for row in file.triples.filter(~file.is_false).to_pylist()]


DIALECTS = {
    "tabs": join_lines("\t"),
    "commas": join_lines(","),
    "semicolons": join_lines(";"),
    "padded": join_lines(" , "),
    "windows": "\ufeff" + join_lines("\t", end="\r\n"),
    "old mac": join_lines(",", end="\r"),
    "no last line end": join_lines("\t").rstrip(),
    "header": "head\trelation\ttail\n" + join_lines("\t"),
    "mixed-case header": "Source ID,TYPE,Target ID\n" + join_lines(","),
    "reordered header": "to,from,predicate\n" + join_lines(",", [(t, h, r) for h, r, t in ROWS]),
    "extra columns": "weight,subject,predicate,object\n" + join_lines(",", [("1.0", *row) for row in ROWS]),
    "blank rows": "\n\n" + join_lines(",", end="\n,,\n\n"),
    "title": "My graph, 2026\n\nhead,relation,tail\n" + join_lines(","),
    "spreadsheet title": "My graph;;\n;;\nhead;relation;tail\n" + join_lines(";"),
    "comment": "# exported\n" + join_lines("\t") + "# end\n",
    "quoted": join_lines(",", [[f'"{cell}"' for cell in row] for row in ROWS]),
    "quoted tabs": join_lines("\t", [[f'"{cell}"' for cell in row] for row in ROWS]),
    "separator hint": "sep=;\n" + join_lines(";"),
    "row names from R": '"head","relation","tail"\n'
    + join_lines(",", [(str(index), *row) for index, row in enumerate(ROWS, 1)]),
    "note over two lines": "head,relation,tail,note\n" + join_lines(",", [(*row, '"one\ntwo"') for row in ROWS]),
    "last cells left out": "head,relation,tail,note\n" + join_lines(",", [(*ROWS[0], "checked"), *ROWS[1:]]),
    "aligned": join_lines("", [[cell.ljust(10) for cell in row] for row in ROWS]),
    "fact commented out": join_lines("\t") + "#Bob\tlikes\tZoë\n",
    "provenance": "source,head,relation,tail\n" + join_lines(",", [("wiki", *row) for row in ROWS]),
    "single quotes": "head,relation,tail\n" + join_lines(",", [[f"'{cell}'" for cell in row] for row in ROWS]),
    "markdown": "| head | relation | tail |\n|:---|---|---|\n" + join_lines(" | ", [("", *row, "") for row in ROWS]),
    "database shell": " head | relation | tail\n------+----------+-----\n" + join_lines(" | ") + "(4 rows)\n",
    "fenced": "```csv\n" + join_lines(",") + "```\n",
    "decomposed accent": join_lines(",").replace("ë", "e\u0308", 1),
    "typo in Gephi's type": "Source,Kind,Target,Type\n"
    + join_lines(",", end=",Directed\n").replace("ed\n", "ed.\n", 1),
    "trailing separator": join_lines("\t", end="\t\n"),
    "concatenated files": "head,relation,tail\n"
    + join_lines(",", ROWS[:2])
    + "head,relation,tail\n"
    + join_lines(",", ROWS[2:]),
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_read_triples_gives_same_rows_for_every_dialect(tmp_path, dialect):
    assert read_rows(tmp_path, DIALECTS[dialect]) == ROWS


def test_read_triples_accepts_gzip_and_parquet(tmp_path):
    assert read_rows(tmp_path, gzip.compress(join_lines("\t").encode()), "edges.tsv.gz") == ROWS
    assert read_rows(tmp_path, pd.DataFrame(ROWS, columns=["a", "b", "c"]).to_parquet(), "edges.parquet") == ROWS


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_read_triples_detects_windows_encodings(tmp_path, encoding):
    assert read_rows(tmp_path, join_lines("\t", end="\r\n").encode(encoding)) == ROWS


def test_encoding_option_selects_code_page(tmp_path):
    (path := tmp_path / "edges.csv").write_bytes("дуб,выше,ель\nель,выше,ива".encode("cp1251"))
    assert "set `encoding`" in read_graph(path).read_report.format_warnings()[0]
    assert read_graph(path, encoding="cp1251").entities["key"].to_pylist() == ["дуб", "ель", "ива"]
    with pytest.raises(OpenWorldError, match="encoding 'zip'"):
        read_graph(path, encoding="zip")


def test_json_links_reference_nodes_by_index(tmp_path):
    document = {"nodes": [{"name": "oak"}, {"name": "elm"}], "links": [{"source": 1, "target": 0, "value": 3}]}
    (path := tmp_path / "near.json").write_text(json.dumps(document))
    assert get_facts(read_graph(path), "name") == {("elm", "near", "oak")}


def test_columns_option_accepts_names_and_positions(tmp_path):
    reordered_rows = [(h, t, "x", r) for h, r, t in ROWS]
    assert read_rows(tmp_path, join_lines(",", reordered_rows), columns=[1, 4, 2]) == ROWS
    assert (
        read_rows(tmp_path, "Who,Whom,Note,How\n" + join_lines(",", reordered_rows), columns=["who", "how", "whom"])
        == ROWS
    )
    with pytest.raises(OpenWorldError, match="Did you mean 'Whom'"):
        read_rows(tmp_path, "Who,Whom,Note,How\n" + join_lines(",", reordered_rows), columns=["who", "how", "whomm"])


def test_header_option_resolves_ambiguous_first_row(tmp_path):
    content = "drug,action,gene\n" + join_lines(",", ROWS * 20)
    assert read_rows(tmp_path, content, header=True) == ROWS * 20
    assert read_rows(tmp_path, content, header=False) == [("drug", "action", "gene"), *ROWS * 20]


def test_names_are_read_as_text_without_conversion(tmp_path):
    rows = [
        ("NA", "r", "nan"),
        ("null", "r", "None"),
        ("1.0", "r", "01"),
        ('5" disk', "r", '"Weird" Al'),
        ("#1", "r", "a,b"),
    ]
    assert read_rows(tmp_path, join_lines("\t", rows)) == rows


def test_relation_named_like_inverse_is_distinct(tmp_path):
    read_rows(tmp_path, "a\tr\tb\nb\tr_reverse\tc\nc\t-r\ta\n")
    graph = read_graph(tmp_path / "edges.txt")
    assert graph.relation_count == 6
    assert len(graph.adjacency(0).tails) == 6


@pytest.mark.parametrize(
    ("content", "error_pattern"),
    [
        (
            join_lines("\t") + "\nBob\tknows\n" + join_lines("\t"),
            r"edges.txt, line 6: expected a head, a relation and a tail",
        ),
        (join_lines(",") + "\nBob,,Zoë\n", r"edges.txt, line 6: the relation is empty"),
        ("Bob\tknows\n" + join_lines("\t"), r"edges.txt, line 1: .*expected a head"),
        (join_lines("\t", [(h, t, r) for h, r, t in ROWS]), "column 2 is no relation"),
        ("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "Git LFS pointer"),
        ("<!DOCTYPE html>\n<html><body>a b c</body></html>", "HTML page"),
        ("\n\n", "is empty"),
        ("head,relation,tail\n", "no triples"),
        ("a\nc\n", "expected a head"),
        (b"a,r,b\x81\n", "not text in UTF-8"),
        ("drug,action,gene\n" + join_lines(",", ROWS * 20), "drug, action, gene.*`header: true`"),
        ('"a,r,b"\n"b,r,c"\n', "found one cell: a,r,b"),
        ("(a, r, b)\n(b, r, c)\n", "this is a list of tuples"),
        ("r(a, b).\nr(b, c).\n", "this is a list of Prolog"),
        ("[['a', 'r', 'b'],\n ['b', 'r', 'c']]", "this is Python's own notation"),
        (",a,b,c\na,0,1,0\nb,0,0,1\nc,1,0,0\n", "this is an adjacency matrix"),
        ("id,name,type\n1,oak,tree\n2,elm,tree\n", "looks like a table of nodes"),
        ("head,relation,tail,negated\na,r,b,\nb,r,c,ja\n", "line 3: negated .* ja$"),
        ("head,relation,tail,label\na,r,b,positive\nb,r,c,negative\n", "label may mark rows as false"),
        ('// exported\n{"head": "a", "relation": "r", "tail": "b"}\n', "line 1: this is not valid JSON"),
        ("head,relation,tail,label\na,r,b,1\nb,r,c,0\nc,r,a,maybe\n", "line 4: label should be true or false"),
        ("a,r,b,1\nb,r,c,0\nc,r,a,1\na,r,c,maybe\n", "4: 3 distinct"),
        ("head,relation,tail\n1,r,2.0\n2,r,3.0\n", "tail writes ids with `.0` and head without"),
        ("target,weight\na,2\nb,3\nc,2\nd,5\n", r"2 \(weight\): 3 distinct"),
        ('{"a": ["b", "c"], "b": ["c", "d"], "c": ["a", "d"]}', "this is an adjacency list"),
    ],
    ids=range(25),
)
def test_invalid_file_error_names_cause(tmp_path, content, error_pattern):
    with pytest.raises(OpenWorldError, match=error_pattern):
        read_rows(tmp_path, content)


RING = [(f"n{index}", "next" if index % 3 else "near", f"n{(index + 1) % 30}") for index in range(30)]
DENSE = [(f"n{index % 7}", f"r{index % 3}", f"n{index % 10}") for index in range(30)]
VALID_GRAPHS = {
    "ring": RING,
    "numbered ring": [(str(index), str(index % 2), str((index + 1) % 30)) for index in range(30)],
    "taxonomy": [
        (f"taxon {index}", "is_a" if index % 4 else "part_of", f"taxon {index // 3}") for index in range(1, 40)
    ],
    "star": [(f"leaf{index}", "on", "hub") for index in range(40)],
    "more relations than entities": [(f"n{index % 5}", f"r{index % 13}", f"n{index % 4}") for index in range(90)],
    "relations with facts of their own": [*DENSE, ("r0", "r1", "r2"), ("r1", "r1", "r2")],
    "measured properties": [(f"n{index % 10}", f"p{index // 10}", f"{index}.5") for index in range(30)],
    "hashtags": [("#ai", "near", "#ml"), ("#ml", "near", "#data"), ("#go", "near", "C#")],
    "one line": [("Ann Lee", "knows", "Bob")],
}


@pytest.mark.parametrize("kind", VALID_GRAPHS)
def test_atypical_valid_graph_is_read_without_error(tmp_path, kind):
    assert read_rows(tmp_path, join_lines(",", VALID_GRAPHS[kind])) == VALID_GRAPHS[kind]


@pytest.mark.parametrize(
    "rows",
    [
        [(h, str(index), t) for index, (h, _, t) in enumerate(DENSE)],
        [(h, f"0.{index}", t) for index, (h, _, t) in enumerate(DENSE)],
        [(h, f"e{index}", t) for index, (h, _, t) in enumerate(DENSE)],
        [(f"e{index}", *row) for index, row in enumerate(DENSE)],
        [(r, h, t) for h, r, t in DENSE],
        [(h[1:], t[1:], r[1:]) for h, r, t in DENSE],
        [(h, t, f"n{index % 9}") for index, (h, _, t) in enumerate(DENSE)],
        [(*row, "1" if index % 2 else "-1") for index, row in enumerate(DENSE)],
        [(h, f"m{t}", str(index % 5)) for index, (h, _, t) in enumerate(DENSE)],
        [(h, "Tree", r, t, "Tree") for h, r, t in DENSE],
        [(str(index % 2), *row) for index, row in enumerate(DENSE)],
    ],
    ids=range(11),
)
def test_unsettled_columns_give_preview_without_recommendation(tmp_path, rows):
    with pytest.raises(ReadOptionError) as raised:
        read_rows(tmp_path, join_lines(",", rows))
    assert (raised.value.option, raised.value.value) == ("columns", "[HEAD, RELATION, TAIL]")
    for position, cells in enumerate(zip(*rows, strict=True), start=1):
        assert f"{position}: {len(set(cells))} distinct, such as {cells[0]}" in str(raised.value)


def test_single_unnamed_truth_column_requires_threshold(tmp_path):
    content = join_lines(",", [(*row, "1" if index % 2 else "-1") for index, row in enumerate(DENSE)])
    with pytest.raises(ReadOptionError) as raised:
        read_rows(tmp_path, content, columns=[1, 2, 3])
    assert raised.value.option == "at_least"
    assert read_rows(tmp_path, content, at_least={4: 1}) == DENSE[1::2]


@pytest.mark.parametrize(
    ("rows", "error_pattern"),
    [
        ([*DENSE, ("#d1", "r1", "n2")], "line 31: .*`comments: true`"),
        ([*DENSE, ("head", "relation", "tail")], "line 31: head, relation, tail.*`header: false`"),
        (
            [DENSE[0], ('"n1', "r1", "n2"), DENSE[2], ('n3"', "r1", "n2")],
            "line 2: .*quote.*line 4.*`quotes: false`",
        ),
        ([("oak loves pine",), *DENSE], "line 1: .*`skip: 1`"),
        ([("30",), *((h[1:], t[1:], r[1:]) for h, r, t in DENSE[1:])], "counts 30 rows.*29 follow"),
    ],
    ids=range(5),
)
def test_implausible_table_raises(tmp_path, rows, error_pattern):
    with pytest.raises(OpenWorldError, match=f"(?s){error_pattern}"):
        read_rows(tmp_path, join_lines(",", rows))


@pytest.mark.parametrize(
    ("column_name", "false_value", "true_value"),
    [
        ("label", "0", "1"),
        ("Label", "-1", "1"),
        ("confidence", "0,0", "0,3"),
        ("negated", "TRUE", ""),
        ("valid", "no", "yes"),
        ("gold_label", "FALSCH", "WAHR"),
        ("confidence level", "0%", "70%"),
        ("qualifier", "NOT|enables", "enables"),
        ("label", "\N{MINUS SIGN}1", "\N{FULLWIDTH DIGIT ONE}"),
    ],
)
def test_named_truth_column_drops_false_rows(tmp_path, column_name, false_value, true_value):
    rows = [
        ("head", "relation", "tail", column_name),
        (*ROWS[0], false_value),
        *((*row, true_value) for row in ROWS[1:]),
    ]
    assert read_rows(tmp_path, join_lines(";", rows)) == ROWS[1:]


@pytest.mark.parametrize("invalid_cell", ["#DIV/0!", "inf", "about 0.5", "1,250.5"])
def test_false_rows_are_dropped_despite_unparsable_cell(tmp_path, invalid_cell):
    rows = [(*row, cell) for row, cell in zip(ROWS, ["0", invalid_cell, "0.5", "1"], strict=True)]
    content = "head;relation;tail;confidence\n" + join_lines(";", rows)
    assert read_rows(tmp_path, content) == ROWS[1:]
    with pytest.raises(OpenWorldError, match="line 3: confidence should be a number"):
        read_rows(tmp_path, content, at_least={"confidence": 0.5})


def test_threshold_raises_on_ambiguous_thousands_separator(tmp_path):
    content = "head;relation;tail;votes\na;r;b;1,250\nb;r;c;{}"
    assert read_rows(tmp_path, content.format("2,5"), at_least={"votes": 2}) == [("b", "r", "c")]
    with pytest.raises(OpenWorldError, match="line 2: votes should have a decimal point or no comma"):
        read_rows(tmp_path, content.format("900"), at_least={"votes": 2})


def test_literals_in_rdf_term_table_are_attributes(tmp_path):
    links = [("<e:a>", "<e:r>", "<e:b>"), ("<e:b>", "<e:r>", "owl:Thing"), ("<e:b>", "<e:r>", "_:x")]
    literals = [("<e:a>", "<e:p>", literal) for literal in ('"Zoë"@en', '"3"^^<e:int>', '"x"', "4.5")]
    assert read_rows(tmp_path, "?s\t?p\t?o\n" + join_lines("\t", links + literals)) == links
    attributes = read_graph(tmp_path / "edges.txt").attributes.select(["value", "language"])
    assert attributes.to_pydict() == {"value": ["3", "4.5", "Zoë", "x"], "language": ["", "", "en", ""]}


def test_threshold_keeps_rows_at_or_above_minimum(tmp_path):
    rows = [("head", "relation", "tail", "votes"), *((*row, str(index)) for index, row in enumerate(ROWS))]
    assert read_rows(tmp_path, join_lines(",", rows)) == ROWS
    assert read_rows(tmp_path, join_lines(",", rows), at_least={"votes": 2}) == ROWS[2:]


@pytest.mark.parametrize(
    "content",
    [
        ":START_ID,role,:END_ID\na,Neo,b\nb,Trinity,c",
        "a,b,0.5\nb,c,1.5",
        "# FromNodeId\tToNodeId\na\tb\nb\tc",
        "source,target,label\na,b,1\nb,c,1\nc,a,0",
        "protein1 protein2 combined_score\n" + "a b 900\nb c 150\n" * 2,
        "a b 900\nb c 150",
        "a,b,2020-01-01\nb,c,2020-02-01",
        "source,count,target\na,1,b\nb,2,c",
        "source,target,seen\na,b,1/2/2020\nb,c,1/2/2020",
        "source,target,comment\na,b,checked\nb,c,checked",
    ],
    ids=range(10),
)
def test_two_column_table_gives_single_relation(tmp_path, content):
    assert set(read_rows(tmp_path, content)) == {("a", "edges", "b"), ("b", "edges", "c")}
    assert set(read_rows(tmp_path, content, relation="likes")) == {("a", "likes", "b"), ("b", "likes", "c")}


def test_names_and_types_are_attached_by_key(tmp_path):
    read_rows(tmp_path, join_lines("\t"))
    (tmp_path / "nodes.csv").write_text("Kind,ID,Name\nagent,007,Bond\nverb,knows,is acquainted with\nperson,Bob,\n")
    graph = read_graph_with_names(tmp_path / "edges.txt", tmp_path / "nodes.csv")
    assert graph.entities.drop_columns("synonyms").to_pydict() == {
        "key": ["007", "Ann Lee", "Bob", "Zoë"],
        "name": ["Bond", "Ann Lee", "Bob", "Zoë"],
        "type": ["agent", "", "person", ""],
    }
    assert graph.relations["name"].to_pylist() == ["is acquainted with", "likes"]
