"""The read report is stored with the graph and logged once on every path, and read errors carry their fix."""

import html
from dataclasses import replace

import pandas as pd
import pytest
from helpers.builders import invoke_cli

import openworld
from openworld.cli.check import parse_read_options
from openworld.errors import OpenWorldError, ReadOptionError
from openworld.graph.knowledge_graph import KnowledgeGraph

EDGES = "head\trelation\ttail\tcomment\n" + "".join(
    f"e{index}\tr\te{(index * step + 1) % 20}\tnote\n" for index in range(20) for step in (1, 3)
)


@pytest.fixture
def edge_file(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (path := tmp_path / "edges.tsv").write_text(EDGES)
    return path


def count_read_warnings(caplog):
    return sum(record.name == "openworld.graph.read_report" for record in caplog.records)


def test_report_round_trips_through_parquet(edge_file, tmp_path):
    graph = openworld.read_graph(edge_file)
    graph.save(tmp_path / "graph")
    assert graph.read_report.files[0]["other_columns"] == ["comment"]
    assert KnowledgeGraph.load(tmp_path / "graph").read_report == graph.read_report


@pytest.mark.parametrize("notes", [{}, {"files": [{"file": "edges.tsv"}]}])
def test_graph_with_missing_report_keys_loads(edge_file, tmp_path, notes):
    graph = openworld.read_graph(edge_file)
    replace(graph, notes=notes).save(tmp_path / "graph")
    stored = KnowledgeGraph.load(tmp_path / "graph")
    assert (stored.read_report.format_warnings(), stored.fingerprint) == ([], graph.fingerprint)


def test_each_entry_point_logs_warnings_once(edge_file, caplog):
    openworld.read_graph(edge_file)
    assert count_read_warnings(caplog) == 1
    openworld.from_graph(edge_file)
    assert count_read_warnings(caplog) == 2
    session = openworld.from_graph(edge_file)  # a cache hit
    assert count_read_warnings(caplog) == 3
    session.add(edge_file)
    assert count_read_warnings(caplog) == 4


@pytest.mark.slow
def test_cached_query_result_logs_warnings(edge_file, caplog):
    for expected_count in (1, 2):
        invoke_cli("ask", "?y : r(e1, ?y)", "--graph", edge_file)
        assert count_read_warnings(caplog) == expected_count


def test_ambiguous_file_raises_error_with_option_and_value(tmp_path):
    (path := tmp_path / "edges.csv").write_text("# only a comment\n")
    with pytest.raises(ReadOptionError) as raised:
        openworld.read_graph(path)
    assert (raised.value.option, raised.value.value) == ("comments", "false")


def test_command_line_hint_uses_error_fields():
    with pytest.raises(OpenWorldError, match="--set-added 'skip: 2'"), parse_read_options([], "--set-added"):
        raise ReadOptionError("A message that quotes `header: true` from the file.", "skip", "2")


def test_warnings_accompany_every_answer(edge_file, tmp_path):
    for _ in range(2):  # the second round hits the cache
        session = openworld.from_graph(edge_file)
        (warning,) = session.ask("?y : r(e1, ?y)").attrs["notes"]
        assert "'comment'" in warning
        assert session.ask_many(["?y : r(e1, ?y)"]).attrs["notes"] == [warning]
        invoke_cli("ask", "?y : r(e1, ?y)", "--graph", edge_file, "--html", tmp_path / "page.html", "--no-trust")
        page = html.unescape((tmp_path / "page.html").read_text())
        assert warning in page
        assert str(tmp_path) not in page


def test_rows_dropped_from_dataframe_are_reported(caplog):
    frame = pd.DataFrame({"head": list("abcd"), "relation": "r", "tail": list("bcda"), "class": [0, 1, 0, 1]})
    graph = openworld.read_graph(frame)
    assert (len(graph.triples), graph.false_edges.num_rows) == (2, 2)
    assert "2 rows that class marks as false" in caplog.text


def test_cache_key_covers_inference_options(edge_file, tmp_path):
    (path := tmp_path / "inference.tsv").write_text("x\tr\ty\n")
    for columns, expected in (([1, 2, 3], "r(x, y)"), ([3, 2, 1], "r(y, x)")):
        session = openworld.from_graph(edge_file, inference={"triples": path, "columns": columns})
        assert session.facts("x").text.tolist() == [expected]
