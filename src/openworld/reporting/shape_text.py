"""Reads a query shape's formula out in words."""

from openworld.logic.formula import And, Atom, Exists, Formula, Node, Not, Or, collect_variables, walk
from openworld.logic.text import PLACEHOLDERS, format_node


def _is_literal(node: Node) -> bool:
    return isinstance(node.body if isinstance(node, Not) else node, Atom)


def _describe_node(node: Node) -> str:
    match node:
        case (Atom() as atom) | Not(Atom() as atom):
            verb = "does not lead" if isinstance(node, Not) else "leads"
            head, tail = (PLACEHOLDERS.format_term(term).removeprefix("?") for term in (atom.head, atom.tail))
            return f"{PLACEHOLDERS.format_relation(atom.relation)} {verb} from {head} to {tail}"
        case Exists(variable, body) | Not(Exists(variable, body)):
            return f"for {'no' if isinstance(node, Not) else 'some'} {variable.name}, {_describe_node(body)}"
        case And(parts) | Or(parts):
            texts = (_describe_node(part) if _is_literal(part) else f"({_describe_node(part)})" for part in parts)
            return (" and " if isinstance(node, And) else " or ").join(texts)
    return format_node(node)


def describe_shape(formula: Formula) -> str:
    """Return a sentence that says which entities answer `formula`."""
    bound = {formula.answer, *(node.variable for node in walk(formula.body) if isinstance(node, Exists))}
    names = " and ".join(variable.name for variable in collect_variables(formula.body) if variable not in bound)
    quantifier = f", for some {names}," if names else ""
    return f"Find each {formula.answer.name} such that{quantifier} {_describe_node(formula.body)}."
