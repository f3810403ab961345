"""Known answers equal Oxigraph's on each accepted query evaluation test of the W3C's SPARQL test suite.

OPENWORLD_RDF_TESTS must name a checkout of w3c/rdf-tests.
"""

import os
from pathlib import Path
from urllib.request import url2pathname

import pyoxigraph as ox
import pytest
from helpers.random_questions import compare_with_oxigraph

import openworld
from openworld.errors import OpenWorldError
from openworld.logic.parser import parse_question

MANIFEST_QUERY = """
PREFIX mf: <http://www.w3.org/2001/sw/DataAccess/tests/test-manifest#>
PREFIX qt: <http://www.w3.org/2001/sw/DataAccess/tests/test-query#>
PREFIX sd: <http://www.w3.org/ns/sparql-service-description#>
SELECT ?query ?data {
  ?test a mf:QueryEvaluationTest ; mf:action ?action . ?action qt:query ?query ; qt:data ?data
  FILTER NOT EXISTS { ?action sd:entailmentRegime [] }
}
"""


def list_cases(directory):
    for manifest in sorted(directory.glob("sparql/sparql1[01]/*/manifest.ttl")):
        store = ox.Store()
        store.load(path=manifest, base_iri=manifest.as_uri())
        for solution in store.query(MANIFEST_QUERY):
            yield [Path(url2pathname(term.value, require_scheme=True)) for term in solution]


@pytest.mark.slow
@pytest.mark.skipif("OPENWORLD_RDF_TESTS" not in os.environ, reason="needs OPENWORLD_RDF_TESTS")
def test_accepted_evaluation_tests_match_oxigraph(working_directory):
    cases, accepted_count, failures = list(list_cases(Path(os.environ["OPENWORLD_RDF_TESTS"]).resolve())), 0, {}
    for query_path, data_path in cases:
        store, text = ox.Store(), query_path.read_text()
        store.load(path=data_path, base_iri="file:///", lenient=True)
        try:
            parse_question(text)
            actual, expected = compare_with_oxigraph(openworld.from_graph(data_path), store, text, "file:///")
        except OpenWorldError:
            continue
        accepted_count += 1
        if actual != expected if "ORDER BY" in text else set(actual) != set(expected):
            failures[f"{query_path.parent.name}/{query_path.name} on {data_path.name}"] = actual, expected
    print(f"{accepted_count} of {len(cases)} tests accepted")
    assert accepted_count > 100
    assert failures == {}
