"""Run the snippets of release 0.3.0's manual, which are frozen in manual-0.3.0.md."""

import re
from pathlib import Path

import pytest
from helpers.builders import QUICK_CALIBRATED, QUICK_CONFIG, run_jobs
from helpers.snippets import (
    EXPLAINED_ANSWER_PATTERN,
    assert_exported_model_matches_results,
    list_queries,
    parse_snippets,
    run_doc_snippets,
    write_hetionet_files,
)

from openworld.logic.parser import parse_question

pytestmark = pytest.mark.usefixtures("working_directory")


def read_snippets(page):
    manual = Path(__file__).with_name("manual-0.3.0.md").read_text()
    return parse_snippets(manual.partition(f"## {page}.md")[2].partition("\n## ")[0])


@pytest.mark.slow
def test_tutorial_and_asking_snippets_produce_explained_candidates():
    write_hetionet_files()
    tutorial = run_doc_snippets(read_snippets("tutorial"), config_path="drugs.yaml")
    assert re.search(EXPLAINED_ANSWER_PATTERN, tutorial.stdout)
    assert tutorial.variables["candidates"].key.str.startswith("Compound::").all()
    run_doc_snippets(read_snippets("asking"))
    assert_exported_model_matches_results()


@pytest.mark.slow
def test_search_snippet_prints_ten_witnesses(capsys):
    run_jobs(QUICK_CONFIG | {"methods": ["calibrated"], "settings": {"calibrated": QUICK_CALIBRATED}})
    capsys.readouterr()
    run_doc_snippets(read_snippets("search"))
    assert capsys.readouterr().out.count("{'d': ") == 10


def test_query_snippets_parse():
    queries = list_queries(read_snippets("queries"))
    assert len(queries) == 3
    for query in queries:
        assert parse_question(query).names.relations
