import pytest
from helpers.builders import get_formula
from helpers.oracles import ENTITY_COUNT, RELATION_COUNT, compute_sql_answers, draw_query_case
from hypothesis import given, settings

from openworld.errors import OpenWorldError
from openworld.graph.adjacency import Adjacency
from openworld.logic import trees
from openworld.logic.formula import Anchor, Formula, Not, make_conjunction
from openworld.logic.normal_forms import to_conjunctive_queries, to_miniscope_form
from openworld.logic.parser import QueryError, parse_question, parse_shape
from openworld.logic.query_graph import build_query_graphs
from openworld.logic.shapes import SHAPE_GROUPS, SHAPES
from openworld.logic.text import format_formula
from openworld.queries.engine import compute_answer_sets, to_member_lists

ALL_ENTITY_IDS = set(range(ENTITY_COUNT))


def is_same_question(first, second):
    return parse_question(first) == parse_question(second)


def test_parse_question_applies_operator_precedence():
    assert is_same_question("?y : !r(a, ?y) & s(a, ?y) | t(a, ?y)", "?y : ((!r(a, ?y)) & s(a, ?y)) | t(a, ?y)")
    assert is_same_question("?y : r(a, ?y) | s(a, ?y) -> t(a, ?y)", "?y : !r(a, ?y) & !s(a, ?y) | t(a, ?y)")
    assert is_same_question("?y : r(a,?y)->s(a,?y)<->t(a,?y)", "?y : (r(a, ?y) -> s(a, ?y)) <-> t(a, ?y)")


def test_parse_question_accepts_keyword_and_unicode_operators():
    ascii_text = "?y : !r(a, ?y) & (s(a, ?y) | forall ?x (t(?y, ?x) -> exists ?z (u(?x, ?z) <-> u(?z, a))))"
    assert is_same_question(ascii_text, "?y : ¬r(a, ?y) ∧ (s(a, ?y) ∨ ∀ ?x (t(?y, ?x) → ∃ ?z (u(?x, ?z) ↔ u(?z, a))))")
    assert is_same_question("?y : not r(a, ?y) and s(a, ?y) or t(a, ?y)", "?y : !r(a, ?y) & s(a, ?y) | t(a, ?y)")


def test_names_round_trip_through_parse_and_format():
    question = parse_question(r'?y : /film/genre(a1, ?y) & android("Golden \"Globe\"", ?y) & "or"(é-1.0, ?y)')
    assert question.names.anchors == ("a1", 'Golden "Globe"', "é-1.0")
    assert question.names.relations == ("/film/genre", "android", "or")
    assert parse_question(format_formula(question.formula, question.names)) == question


@pytest.mark.parametrize(
    "text",
    [
        "?g, ?d : r(?g, ?d) & !s+(?d, a) & s*(a, ?g)",
        "?y : r(a, ?y) & (?y != a | b = ?y)",
        "select(a, b) & !exists ?x (ask(?x, b))",
        "ask != with",
    ],
)
def test_to_text_round_trips_tuples_closures_and_equations(text):
    assert parse_question(text).to_text() == text


def test_parse_question_accepts_colons_in_unquoted_names():
    assert is_same_question("?g:biolink:causes(?g,Gene::1)", '?g : "biolink:causes"(?g, "Gene::1")')


@pytest.mark.parametrize(
    ("marked_text", "expected_text"),
    [
        ("?y : r(a, ?y) &^", "the query ends"),
        ("?y : r(a ^?y)", "Expected ','"),
        ("?y : r(a, ?y) ^s(b, ?y)", "an operator"),
        ("?y : r(Gene^:, ?y)", "Expected ','"),
        ("?y : r(a^$, ?y)", "double quotes"),
        ('?y : r(^"a, ?y)', "close the quotes"),
        ("?y, ^?y : r(a, ?y)", "listed twice"),
        ("?y, ^?x : r(a, ?y)", "does not occur"),
        ("?y : r(a, ?y) & ?y != ^?x", "only under negation"),
        ("^?y : r(a, ?x)", "does not occur"),
        ("?y : r(a, ?y) | ^s(a, ?x)", "every branch"),
        ("?y : r(a, ?y) & !s(?y, ^?x)", "!exists ?x"),
        ("?y : exists ^?y (r(a, ?y))", "rename"),
        ("?y : exists ?x (r(?y, ?x) & exists ^?x (s(?x, a)))", "already bound"),
        ("?y : r(?y, ?x) & exists ^?x (s(?x, ?y))", "rename"),
        ("?y : exists ?x ^r(?x, ?y)", "'('"),
    ],
)
def test_query_error_reports_character_position(marked_text, expected_text):
    with pytest.raises(QueryError) as raised:
        parse_question(marked_text.replace("^", ""))
    assert raised.value.position == marked_text.index("^")
    assert expected_text in str(raised.value)
    assert str(raised.value).splitlines()[-1].index("^") == 2 + marked_text.index("^")


@pytest.mark.parametrize(
    "body",
    [
        "r(a, ?y)" + " " * 30_000,
        "!" * 5000 + "r(a, ?y)",
        " & ".join(f"r(a{n}, ?y)" for n in range(100)),
        " <-> ".join(f"r(a{n}, ?y)" for n in range(30)),
        " & ".join(f"(r(a{n}, ?y) | s(a{n}, ?y))" for n in range(30)),
    ],
    ids=["long", "deep", "many atoms", "iff expansion", "dnf expansion"],
)
def test_parse_question_rejects_query_above_size_limit(body):
    with pytest.raises(OpenWorldError, match="limit of"):
        parse_question(f"?y : {body}")


def test_parse_shape_rejects_invalid_shapes():
    with pytest.raises(OpenWorldError, match="placeholder"):
        parse_shape("?y : treats(a1, ?y)")
    for text, expected_text in (
        ("?y : r1+(a1, ?y)", r"\+, \*, = or !="),
        ("?x, ?y : r1(?x, ?y)", "one answer variable"),
        ("?y : r1(?y, a1) & forall ?z (r2(a2, ?z))", "one free variable"),
    ):
        with pytest.raises(OpenWorldError, match=expected_text):
            parse_shape(text)
    with pytest.raises(OpenWorldError, match="skips r2"):
        parse_shape("?y : r1(a1, ?y) & r3(a2, ?y)")


def test_classify_formula_returns_fragment_of_each_named_shape():
    assert len(SHAPES) == 26
    for name, text in SHAPES.items():
        expected = "EFO" if name in SHAPE_GROUPS["avg_efo"] else "tree-form" if name == "pni" else "tree-form and EFO"
        assert trees.classify_formula(get_formula(name)) == expected, name
        assert format_formula(get_formula(name)) == text
    assert trees.classify_formula(get_formula("?y : r1(a1, ?y) & forall ?g (r2(a2, ?g) -> r3(?y, ?g))")).startswith(
        "mixed"
    )
    assert trees.classify_formula(get_formula("?y : r1(a1, ?x) & (r2(?x, ?y) | r3(?x, ?y))")) == "tree-form and EFO"


@pytest.mark.parametrize(
    ("name", "features"),
    [
        ("3p", []),
        ("2il", ["ungrounded variable"]),
        ("2nm", ["multi-edge"]),
        ("3cm", ["multi-edge", "cycle"]),
        ("?y : r1(a1, ?y) & r2(?y, ?y)", ["self loop"]),
    ],
)
def test_list_non_tree_features_returns_expected_features(name, features):
    (graph,) = build_query_graphs(get_formula(name))
    assert graph.list_non_tree_features() == features


def evaluate_tree(tree, queries, edges):
    parts = [evaluate_tree(operand, queries, edges) for operand in trees.get_operands(tree)]
    match tree:
        case Anchor(slot):
            return {queries.anchors[0, slot]}
        case trees.Projection(_, slot, inverse):
            return {t for h, r, t in edges if h in parts[0] and r == queries.relations[0, slot] ^ inverse}
        case trees.Intersection():
            return set.intersection(*parts)
        case trees.Union():
            return set.union(*parts)
        case trees.Difference():
            return parts[0] - parts[1]
    return ALL_ENTITY_IDS - parts[0]


@pytest.mark.slow
@settings(max_examples=1000)
@given(draw_query_case())
def test_normal_forms_preserve_answer_sets(case):
    query, queries, triples = case
    formula, expected = queries.formula, set(compute_sql_answers(query, triples))
    graph = Adjacency.from_triples(triples, ENTITY_COUNT, 2 * RELATION_COUNT)

    def compute_answers(normal_form):
        return set(to_member_lists(compute_answer_sets(queries, graph, normal_form))[0])

    assert compute_answers(Formula(formula.answer, to_miniscope_form(formula))) == expected
    assert set().union(*map(compute_answers, to_conjunctive_queries(formula))) == expected
    if tree := trees.build_operator_tree(formula):
        edges = graph.triples().tolist()
        assert evaluate_tree(tree, queries, edges) == expected
        assert evaluate_tree(trees.rewrite_as_differences(tree), queries, edges) == expected
        branches = trees.expand_unions(tree)
        assert not any(trees.Union in trees.collect_operator_types(branch) for branch in branches)
        assert set().union(*(evaluate_tree(branch, queries, edges) for branch in branches)) == expected
    if graphs := build_query_graphs(formula):
        bodies = [
            make_conjunction(Not(edge.atom) if edge.negated else edge.atom for edge in query_graph.edges)
            for query_graph in graphs
        ]
        assert set().union(*(compute_answers(Formula(formula.answer, body)) for body in bodies)) == expected
