"""This module defines `openworld inspect`, which shows a query's class and normal forms."""

from typing import Annotated

import typer

from openworld.cli.options import ConfigFiles, load_experiment
from openworld.errors import OpenWorldError, format_suggestion
lazy from openworld.logic import trees
lazy from openworld.logic.formula import Formula
lazy from openworld.logic.normal_forms import is_efo, to_conjunctive_queries, to_miniscope_form
lazy from openworld.logic.parser import parse_question, parse_shape
lazy from openworld.logic.query_graph import QueryGraph, build_query_graphs
lazy from openworld.logic.shapes import SHAPES
lazy from openworld.logic.text import PLACEHOLDERS, Names, format_formula
lazy from openworld.methods.base import Method
lazy from openworld.methods.registry import list_supporting_methods, load_method_registry
lazy from openworld.plugins import ModelSpec


def _format_query_graph(graph: QueryGraph, names: Names) -> list[str]:
    edges = []
    for edge in graph.edges:
        label = ("not " if edge.negated else "") + names.format_relation(edge.atom.relation)
        edges.append(f"{names.format_term(edge.atom.head)} ─{label}→ {names.format_term(edge.atom.tail)}")
    return [*edges, f"({', '.join(graph.list_non_tree_features())})"] if graph.list_non_tree_features() else edges


def describe_query(
    text: str, custom_shapes: dict[str, str], methods: dict[str, ModelSpec[Method]]
) -> dict[str, list[str]]:
    """Return the sections that `openworld inspect` prints, as lines by heading.

    Args:
        text: A query, or the name of a shape.
        custom_shapes: The shapes that the config defines, by name.
        methods: The method registry.
    """
    shapes = SHAPES | custom_shapes
    if text in shapes:
        formula, names = parse_shape(shapes[text]), PLACEHOLDERS
    elif text.replace("-", "").isalnum():
        raise OpenWorldError(f"{text!r} is neither a query nor a shape. {format_suggestion(text, shapes)}")
    else:
        question = parse_question(text)
        formula, names = question.formula, question.names
    sections = {
        "Class": [trees.classify_formula(formula)],
        "Without ->, <-> and forall": [format_formula(formula, names)],
        "Each exists at its narrowest scope": [
            format_formula(Formula(formula.answer, to_miniscope_form(formula)), names)
        ],
    }
    union_heading = "Union of conjunctive queries" if is_efo(formula) else "Disjunctive normal form"
    sections[union_heading] = [format_formula(branch, names) for branch in to_conjunctive_queries(formula)]
    graphs = build_query_graphs(formula) or ()
    for number, graph in enumerate(graphs, start=1):
        sections["Query graph" + (f" {number}" if len(graphs) > 1 else "")] = _format_query_graph(graph, names)
    if tree := trees.build_operator_tree(formula):
        sections["Operator tree"] = trees.format_tree_lines(tree, names)
        if (difference_tree := trees.rewrite_as_differences(tree)) != tree:
            sections["Operator tree with set difference"] = trees.format_tree_lines(difference_tree, names)
    return sections | {"Methods that can answer it": [" ".join(list_supporting_methods(formula, methods))]}


def inspect(
    query: Annotated[str, typer.Argument(help="Query text, or the name of a shape such as 2in.")],
    configfile: ConfigFiles = None,
) -> None:
    """Show a query's class, normal forms and operator tree, and the methods that can answer it."""
    experiment = load_experiment(configfile)
    for heading, lines in describe_query(
        query, experiment.queries.define, load_method_registry(experiment.plugins)
    ).items():
        print(heading, *lines, sep="\n  ")
