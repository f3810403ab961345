"""Rewrites the OWL constructs that state an edge, or its absence, through a blank node."""

from collections import defaultdict

OWL = "http://www.w3.org/2002/07/owl#"
SUBCLASS_IRI = "http://www.w3.org/2000/01/rdf-schema#subClassOf"

type Triple = tuple[str, str, str]


def rewrite_restrictions(rows: list[Triple], cardinalities: dict[str, int]) -> tuple[list[Triple], list[Triple]]:
    """Return the true and the false edges that `rows` state.

    `A subClassOf (p some B)` becomes `p(A, B)`, as in OBO. `cardinalities` has the minimum count that a qualified
    restriction requires, or 0 if it allows none.
    """
    properties: dict[str, dict[str, str]] = defaultdict(dict)
    for head, relation, tail in rows:
        if relation.startswith(OWL) and head.startswith("_:") and not tail.startswith("_:"):
            properties[head][relation.removeprefix(OWL)] = tail
    true_rows: list[Triple] = []
    false_rows: list[Triple] = []
    rewritten_nodes = set()
    for head, relation, tail in rows:
        restriction = properties.get(tail, {}) if relation == SUBCLASS_IRI else {}
        filler_keys = ("someValuesFrom", "hasValue", *(["onClass"] if tail in cardinalities else []))
        if "onProperty" in restriction and (fillers := [restriction[key] for key in filler_keys if key in restriction]):
            (true_rows if cardinalities.get(tail, 1) else false_rows).append(
                (head, restriction["onProperty"], fillers[0])
            )
            rewritten_nodes.add(tail)
        else:
            true_rows.append((head, relation, tail))
    for node, assertion in properties.items():
        if assertion.keys() >= {"sourceIndividual", "assertionProperty", "targetIndividual"}:
            false_rows.append(
                (assertion["sourceIndividual"], assertion["assertionProperty"], assertion["targetIndividual"])
            )
            rewritten_nodes.add(node)
    return [row for row in true_rows if row[0] not in rewritten_nodes], false_rows
