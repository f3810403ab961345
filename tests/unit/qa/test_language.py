"""These tests compare closures, equations, tuples and SPARQL with Oxigraph and with enumeration."""

import itertools

import numpy as np
import pytest
from helpers.builders import ROOT
from helpers.oracles import ENTITY_COUNT
from helpers.random_questions import (
    BASE_IRI,
    RELATION_COUNT,
    compute_oxigraph_answers,
    get_known_answers,
    make_random_facts,
    make_random_question,
    to_sparql,
)

import openworld
from openworld.errors import OpenWorldError
from openworld.logic.parser import parse_question
from openworld.search import tuples

NAMES = [f"e{index}" for index in range(ENTITY_COUNT)], [f"r{index}" for index in range(RELATION_COUNT)]
PREFIX = f"PREFIX : <{BASE_IRI}> "
SPARQL_QUERY_COUNT = 15
MAX_SPARQL_ATTEMPTS = 200  # the parser rejects some random queries


@pytest.mark.parametrize("seed", range(12))
def test_known_answers_to_random_queries_match_oxigraph(seed):
    rng = np.random.default_rng(seed)
    facts = make_random_facts(rng)
    session = openworld.from_graph(facts)
    for _ in range(20):
        text, answers, query = make_random_question(rng, *NAMES)
        table, expected = session.ask(text, top=200), compute_oxigraph_answers(to_sparql(answers, query), facts)
        assert get_known_answers(table) == expected, text
        assert table.attrs["known_count"] == len(expected)


def make_random_path(rng, depth):
    kind = rng.choice(["step", "^", "/", "|", "+", "*"], p=[0.4, 0.1, 0.15, 0.1, 0.15, 0.1]) if depth else "step"
    if kind == "step":
        return f":r{rng.integers(RELATION_COUNT)}"
    first, second = make_random_path(rng, depth - 1), make_random_path(rng, depth - 1)
    return f"(^{first})" if kind == "^" else f"({first}{kind})" if kind in "+*" else f"({first}{kind}{second})"


def make_random_group(rng, depth):
    def sample_term():
        return rng.choice(["?a", "?a", "?b", "?b", "?c", f":e{rng.integers(ENTITY_COUNT)}"])

    parts = [f"{sample_term()} {make_random_path(rng, 2)} {sample_term()} ." for _ in range(rng.integers(1, 3))]
    for _ in range(rng.integers(3) if depth else 0):
        first, second = make_random_group(rng, depth - 1), make_random_group(rng, 0)
        choices = [f"{first} UNION {second}", f"MINUS {first}", f"FILTER NOT EXISTS {second}", first]
        choices.append(f"FILTER({sample_term()} {rng.choice(['=', '!='])} {sample_term()})")
        parts.insert(rng.integers(len(parts) + 1), rng.choice(choices))
    return f"{{ {' '.join(parts)} }}"


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.slow
def test_known_answers_to_random_sparql_match_oxigraph(seed):
    rng = np.random.default_rng(seed)
    facts = make_random_facts(rng)
    session, compared_count = openworld.from_graph([tuple(BASE_IRI + name for name in fact) for fact in facts]), 0
    for _ in range(MAX_SPARQL_ATTEMPTS):
        form = rng.choice(["ASK", "SELECT ?a", "SELECT DISTINCT ?b", "SELECT ?b ?a", "SELECT ?a ?b ?c"])
        text = f"{PREFIX}{form} WHERE {make_random_group(rng, rng.integers(3))}"
        try:
            parse_question(text)
        except OpenWorldError as error:
            assert "must occur" in str(error) or "limit" in str(error), text  # noqa: PT017
            continue
        actual = {
            tuple(key.removeprefix(BASE_IRI) for key in row) for row in get_known_answers(session.ask(text, top=200))
        }
        assert actual == compute_oxigraph_answers(text, facts), text
        compared_count += 1
        if compared_count == SPARQL_QUERY_COUNT:
            break
    assert compared_count == SPARQL_QUERY_COUNT


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("SELECT ?y { ?y :r :a OPTIONAL { ?y :s ?x } ?x :r :b }", "an OPTIONAL variable (?x) in another pattern"),
        ("SELECT ?y { ?y :r ?x VALUES ?x { UNDEF } }", "UNDEF"),
        ("SELECT ?y { ?y :r ?x FILTER(RAND() < 1) }", "RAND"),
        ("SELECT ?y { ?y :r ?x FILTER(:f(?x)) }", "a function"),
        ("SELECT ?y { ?y :r ?x } GROUP BY ?y", "GROUP BY"),
        ("SELECT (COUNT(?y) AS ?n) { ?y :r :a }", "COUNT"),
        ("SELECT ?y FROM <g> { ?y :r :a }", "FROM"),
        ("SELECT ?y { SERVICE <s> { ?y :r :a } }", "SERVICE"),
        ("SELECT ?y { GRAPH ?g { ?y :r :a } }", "GRAPH"),
        ("SELECT ?y { ?y :r ?x BIND(:a AS ?z) }", "BIND"),
        ("SELECT ?y { { SELECT ?y { ?y :r :a } } }", "a subquery"),
        ("SELECT ?y { ?y ?p :a }", "a variable as a predicate"),
        ("SELECT ?y { ?y !:r :a }", "a negated property set (!)"),
        ("CONSTRUCT { ?y :r :a } WHERE { ?y :r :a }", "CONSTRUCT"),
        ("DESCRIBE :a", "DESCRIBE"),
        ("INSERT DATA { :a :r :b }", "INSERT"),
    ],
)
def test_unsupported_sparql_error_names_feature(text, name):
    with pytest.raises(OpenWorldError) as raised:
        parse_question(PREFIX + text)
    assert f"SPARQL: {name} is not supported" in str(raised.value)


@pytest.mark.parametrize("text", ["SELECT ?y { ?y :r", f"ASK {'{' * 3000}", "ASK { }", "SELECT ?y { ?x :r :a }"])
def test_malformed_sparql_raises_openworld_error(text):
    with pytest.raises(OpenWorldError, match="SPARQL"):
        parse_question(text)


def test_sparql_resolves_non_iri_keys():
    session = openworld.from_graph([("HP:1", "biolink:subclass_of", "HP:2"), ("HP:2", "biolink:subclass_of", "root")])
    for text in (
        "select * { ?y biolink:subclass_of+ :root }",
        f"# all of them\n{PREFIX} PREFIX biolink: <https://w3id.org/biolink/vocab/>\n"
        "SELECT $y { [] ^biolink:subclass_of $y }",
        f"{PREFIX} SELECT ?y WHERE {{ ?y :subclass_of+ :root }}",
    ):
        assert get_known_answers(session.ask(text)) == {("HP:1",), ("HP:2",)}


@pytest.fixture(scope="module")
def session():
    rng = np.random.default_rng(0)
    ids = np.unique(rng.integers([10, 3, 10], size=(60, 3)), axis=0)
    return openworld.from_graph([(f"e{head}", f"r{relation}", f"e{tail}") for head, relation, tail in ids.tolist()])


@pytest.mark.parametrize(
    ("variables", "parts"),
    [
        ("ab", ["", "r0({a}, ?b)"]),
        ("ab", ["r1(e1, ?a)", "r0(?b, {a})"]),
        ("ab", ["", "r0({a}, ?x) & r1(?x, ?b) & !r2({a}, ?b) & {a} != ?b"]),
        ("abc", ["r1(e1, ?a)", "r0({a}, ?b)", "(r2({b}, ?c) | r1({b}, ?c)) & !r0+(?c, ?c)"]),
        ("abc", ["r1(e1, ?a)", "r0({a}, ?b) & !r1({a}, ?b)", "r2({b}, ?c) | r1({a}, ?c)"]),
    ],
)
@pytest.mark.slow
def test_top_tuples_match_enumeration(session, variables, parts, monkeypatch):
    """Each part constrains one more variable, and has one answer variable once the earlier ones are bound."""
    monkeypatch.setattr(tuples, "PARTIAL_TUPLES_PER_PASS", 3)
    scores = {(): (1.0, True)}
    for variable, part in zip(variables, parts, strict=True):
        extended_scores = {}
        for prefix, (score, known) in scores.items():
            body = part.format(**dict(zip(variables, prefix, strict=False))) or f"?{variable} = ?{variable}"
            for row in session.ask(f"?{variable} : {body}", top=10).itertuples():
                extended_scores[*prefix, row.key] = score * row.score, known and row.known
        scores = extended_scores
    body = " & ".join(f"({part})" for part in parts if part).format(**{name: f"?{name}" for name in variables})
    text = f"{', '.join(f'?{name}' for name in variables)} : {body}"
    for new in (True, False):
        table = session.ask(text, top=7, new=new)
        for row in table.to_dict("records"):
            score, known = scores[tuple(row[f"{name}_key"] for name in variables)]
            assert (row["score"], row["known"]) == (pytest.approx(score, rel=1e-4), known)
        assert table.attrs["notes"] == []
    best = sorted((score for score, known in scores.values() if not known), reverse=True)[:7]
    assert session.ask(text, top=7, new=True).score.tolist() == pytest.approx(best, rel=1e-4)


def test_truncated_tuple_search_adds_note(session, monkeypatch):
    monkeypatch.setattr(tuples, "PARTIAL_TUPLES_PER_PASS", 2)
    monkeypatch.setattr(tuples, "MAX_LAST_STAGE_STEPS", 1)
    assert "most promising" in session.ask("?a, ?b : r0(?a, ?b)", new=True).attrs["notes"][0]


def test_exclude_matches_tuples_by_variable_position(session):
    unfiltered = session.ask("?a, ?b : r0(?a, ?b)", top=100)
    filtered = session.ask("?a, ?b : r0(?a, ?b)", top=100, exclude="?u, ?v : r1(?v, ?u) & r2(?v, e3)")
    excluded = get_known_answers(session.ask("?u, ?v : r1(?v, ?u) & r2(?v, e3)", top=100))
    pairs = [set(zip(table.a_key, table.b_key, strict=True)) for table in (unfiltered, filtered)]
    assert excluded & pairs[0]
    assert pairs[1] == pairs[0] - excluded


def test_boolean_query_score_matches_answer_score(session):
    for row in session.ask("?y : r0(e1, ?y)").itertuples():
        (actual,) = session.ask(f"r0(e1, {row.key})").to_dict("records")
        assert actual == {"answer": "yes" if row.known else "no", "score": pytest.approx(row.score), "known": row.known}


@pytest.mark.parametrize(
    "pairs",
    [list(itertools.pairwise([*range(10), 0])), list(itertools.combinations(range(6), 2))],
    ids=["cycle", "clique"],
)
def test_ask_raises_when_budget_is_exceeded(pairs):
    session = openworld.from_graph(ROOT / "data/umls/all.tsv")
    with pytest.raises(OpenWorldError, match="budget of 200 million steps"):
        session.ask("?x0 : " + " & ".join(f"affects(?x{a}, ?x{b})" for a, b in pairs), budget=200)
    assert session.ask("?x : affects(?x, ?y) & affects(?y, ?z) & affects(?z, ?x)", budget=200).known.all()
