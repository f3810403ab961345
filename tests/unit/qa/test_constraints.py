"""False edges and types constrain predictions, and the budget of predictions never withholds a known answer."""

import json

import pytest
from helpers.builders import QUICK_CONFIG, ROOT, invoke_cli, run_jobs
from helpers.drug_graph import EDGES, GRAPH, write_drug_graph
from helpers.graph_files import join_rows

import openworld
from openworld.errors import OpenWorldError

pytestmark = pytest.mark.usefixtures("working_directory")

INPUTS = ROOT / "tests/files/inputs"
WIDE_SELECT = (
    "SELECT ?o ?t { ?s :sells|:has/:covers/:offers ?e ; :has ?l . ?l :kind :Lease ; :signed_by ?o . ?o :lives_in ?t }"
)


def test_negated_edge_has_truth_zero():
    session = openworld.from_graph(INPUTS / "negated.tsv")
    assert "crop0" not in session.ask("?y : harms(pest0, ?y)", new=True).key.tolist()
    assert "pest0" not in session.ask("?x : harms(?x, crop0)").key.tolist()
    assert session.ask("?x, ?y : harms(?x, ?y)", top=1000).query("x_key == 'pest0' and y_key == 'crop0'").empty
    assert (session.ask("harms(pest0, crop0)").score[0], session.ask("!harms(pest0, crop0)").score[0]) == (0, 1)
    rows = [line.split("\t") for line in (INPUTS / "negated.tsv").read_text().splitlines()]
    unmarked_session = openworld.from_graph([tuple(row[:3]) for row in rows if row[3] == "False"])
    assert unmarked_session.ask("?y : harms(pest0, ?y)", new=True).key[0] == "crop0"
    unmarked_session.add([{"subject": "PEST0", "predicate": "harms", "object": "crop0", "negated": True}])
    assert unmarked_session.ask("harms(pest0, crop0)").score[0] == 0


@pytest.fixture
def typed_session(working_directory):
    """`decoy` has the edges of a mode of inheritance, and is a symptom."""
    edges = [(f"d{index}", "mentions", "decoy") for index in range(9)]
    edges += [(f"d{index}", relation, f"m{index % 2}") for index in range(1, 9) for relation in ("mentions", "mode")]
    types = {"decoy": "Symptom", "m0": "Mode", "m1": "Mode"} | {f"d{index}": "biolink:Disease" for index in range(9)}
    (working_directory / "n.tsv").write_text("id\ttype\n" + "".join(f"{key}\t{types[key]}\n" for key in types))
    return openworld.from_graph(edges, names="n.tsv")


def test_candidates_have_the_types_of_their_relation(typed_session):
    assert "decoy" in typed_session.ask("?y : mode(d0, ?y)", ignore_types=True).key.tolist()
    assert set(typed_session.ask("?y : mode(d0, ?y)").key) == {"m0", "m1"}
    assert set(typed_session.ask("?d, ?y : mode(?d, ?y)", top=200).y_key) == {"m0", "m1"}
    explanations = typed_session.ask("?d : mode(d0, ?x) & mentions(?d, ?x)", explain=True).explanation
    assert {explanation["variables"][0]["key"] for explanation in explanations} <= {"m0", "m1"}


@pytest.mark.parametrize(
    "text",
    [
        "?y : mentions(d1, ?y) & a(?y, Mode)",
        "?y : mentions(d1, ?y) & !type(?y, symptom) & !a(?y, biolink:Disease)",
        "SELECT ?y { :d1 :mentions ?y . ?y a :Mode }",
        "PREFIX biolink: <https://w3id.org/biolink/vocab/> SELECT ?y { ?d a biolink:Disease ; :mode ?y }",
    ],
)
def test_type_is_a_condition(typed_session, text):
    assert set(typed_session.ask(text).key) == {"m0", "m1"}


@pytest.mark.parametrize("option", ["Symptom", "y=Symptom", "?y=Symptom, d=Disease", "Disease,Symptom"])
def test_type_option_filters_tuples(typed_session, option):
    table = typed_session.ask("?d, ?y : mentions(?d, ?y)", top=100, type=option)
    assert (set(table.y_key), table.attrs["known_count"]) == ({"decoy"}, 9)


@pytest.mark.parametrize("option", ["z=Symptom", "Mode,Mode,Mode", "y=Unknown"])
def test_invalid_type_option_raises(typed_session, option):
    with pytest.raises(OpenWorldError, match="type"):
        typed_session.ask("?d, ?y : mentions(?d, ?y)", type=option)


def test_type_option_may_be_repeated(working_directory):
    write_drug_graph(working_directory)
    options = ["--type", "c=Compound", "--type", "d=Disease", "--top", 1, "--json", "--no-trust"]
    (row,) = json.loads(invoke_cli("ask", "?c, ?d : CtD(?c, ?d)", *GRAPH, *options))
    assert (row["c_key"], "CtD", row["d_key"]) in EDGES


def test_string_value_satisfies_existence():
    session = openworld.from_graph(INPUTS / "mixed-literal.ttl")
    for text in (
        "SELECT ?b { ?b a :Book FILTER NOT EXISTS { ?b :author ?a } }",
        "?b : a(?b, Book) & !exists ?a (author(?b, ?a))",
    ):
        assert session.ask(text).name.tolist() == ["bookC"]
    assert session.ask('?b : author(?b, "Ben Birch")').name.tolist() == ["bookB"]


@pytest.mark.slow
@pytest.mark.parametrize("budget", [None, 1])
def test_known_answers_survive_exceeded_budget(budget):
    table = openworld.from_graph(INPUTS / "wide-select.tsv").ask(WIDE_SELECT, budget=budget, explain=True)
    assert table.known.sum() == table.attrs["known_count"] == 3
    assert not budget or "--budget" in table.attrs["notes"][0]


def test_existential_restriction_is_an_edge():
    session = openworld.from_graph(INPUTS / "restriction.ttl")
    for relation, expected in (("part_of", ["branch"]), ("subClassOf", ["organ"])):
        table = session.ask(f"?y : {relation}(twig, ?y)", top=100)
        assert table.name[table.known].tolist() == expected
        assert not table.key.str.startswith("_:").any()


def test_entity_without_edges_exists():
    session = openworld.from_graph(INPUTS / "lone-edges.csv", names=INPUTS / "lone-names.csv")
    table = session.ask('?y : supplies("Fir Farm", ?y)')
    assert table.empty
    assert table.attrs["notes"][0].startswith('"Fir Farm" has no edges')
    assert (session.find("fir").key.tolist(), len(session.facts("Fir Farm"))) == (["n6"], 0)
    session.add([("fir  farm", "Supplies", "birch bakery")])
    assert session.facts("n6").text.tolist() == ['supplies("Fir Farm", "Birch Bakery")']
    assert session.graph.isolated_entities.num_rows == 0


@pytest.mark.slow
def test_trained_model_keeps_attributes_false_edges_and_warnings(working_directory):
    write_drug_graph(working_directory)
    rows = [("head", "relation", "tail", "negated"), *((*edge, "") for edge in EDGES)]
    rows.append(("Compound::C2", "CtD", "Disease::D0", "true"))
    (working_directory / "edges.tsv").write_bytes(join_rows(rows))
    (working_directory / "more.tsv").write_text("id\tname\tmass\nCompound::X\tlone\t5\nCompound::C0\t\t7\n")
    graphs = {"mine": {"triples": "edges.tsv", "names": ["nodes.tsv", "more.tsv"]}}
    run_jobs(
        QUICK_CONFIG
        | {
            "datasets": ["mine"],
            "graphs": graphs,
            "methods": ["popularity", "gqe"],
            "settings": {"gqe": {"steps": 1, "validations": 1}},
        }
    )
    for method in ("popularity", "gqe"):
        session = openworld.load(method=method)
        table = session.ask("?y : CtD(?y, hypertension)", top=1000)
        assert table.key.str.startswith("Compound").all()
        assert "Compound::C2" not in table.key.tolist()
        assert table.attrs["notes"][0] == "Set aside: 1 negated edges."
        assert session.ask("?y : mass(?y, 5)").name.tolist() == ["lone"]
