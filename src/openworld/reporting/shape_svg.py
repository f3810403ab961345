"""Draws a query's shape as an SVG, with the anchors on the left and the answer on the right."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from html import escape

from openworld.logic.formula import (
    Anchor,
    Formula,
    Or,
    Term,
    collect_atoms,
    collect_positive_atoms,
    collect_terms,
    walk,
)
from openworld.logic.text import PLACEHOLDERS

type Point = tuple[float, float]


@dataclass(frozen=True)
class _Geometry:
    """The sizes of a drawing, in pixels. `bend` separates the control points of parallel edges."""

    width: int
    height: int
    radius: int
    bend: int


ICON, LABELLED = _Geometry(46, 30, 3, 12), _Geometry(290, 130, 14, 56)


def _compute_positions(formula: Formula, geometry: _Geometry) -> dict[Term, Point]:
    depth: dict[Term, int] = {formula.answer: 0}
    queue: list[Term] = [formula.answer]
    for term in queue:
        for atom in collect_atoms(formula.body):
            if term in (atom.head, atom.tail) and (other := atom.get_other_term(term)) not in depth:
                depth[other] = depth[term] + 1
                queue.append(other)
    columns, max_depth = defaultdict(list), max(1, *depth.values())
    for term in collect_terms(formula.body):
        columns[depth.get(term, max_depth)].append(term)
    width, height = (length - 2 * (geometry.radius + 1) for length in (geometry.width, geometry.height))
    positions = {}
    for level, column in columns.items():
        row_spacing = height / max(1.4, len(column) - 1)
        for row_index, term in enumerate(column):
            positions[term] = (
                geometry.width / 2 + width / max(2, max_depth) * (max_depth / 2 - level),
                geometry.height / 2 + row_spacing * (row_index - (len(column) - 1) / 2),
            )
    return positions


def _render_text(point: Point, text: str, css_class: str) -> str:
    return f'<text class="{css_class}" x="{point[0]:.0f}" y="{point[1]:.0f}">{escape(text)}</text>'


def _render_arrowhead(control: Point, end: Point, radius: int, css_class: str) -> str:
    """Return the arrowhead of an edge that comes from `control`, at the rim of the node of `radius` at `end`."""
    angle = math.degrees(math.atan2(end[1] - control[1], end[0] - control[0]))
    transform = f"translate({end[0]:.0f} {end[1]:.0f}) rotate({angle:.0f})"
    return f'<path class="{css_class}" transform="{transform}" d="M{-radius - 8} -4l7 4l-7 4"/>'


def render_shape_svg(formula: Formula, *, labelled: bool = False) -> str:
    """Return the SVG of `formula`, which the page's style sheet colours. `labelled` adds placeholders and arrows."""
    geometry = LABELLED if labelled else ICON
    positions, positive_atoms = _compute_positions(formula, geometry), collect_positive_atoms(formula.body)
    union_atoms = [atom for node in walk(formula.body) if isinstance(node, Or) for atom in collect_atoms(node)]
    edge_counts = Counter(frozenset((atom.head, atom.tail)) for atom in collect_atoms(formula.body))
    drawn_counts, elements, labels = Counter[object](), [], []
    for atom in collect_atoms(formula.body):
        (x1, y1), (x2, y2) = positions[atom.head], positions[atom.tail]
        endpoints = frozenset((atom.head, atom.tail))
        bend = geometry.bend * (drawn_counts[endpoints] - (edge_counts[endpoints] - 1) / 2)
        drawn_counts[endpoints] += 1
        kind = "denied" if atom not in positive_atoms else "union" if atom in union_atoms else "atom"
        middle_x, middle_y = (x1 + x2) / 2, (y1 + y2) / 2
        curve = f"M{x1:.0f} {y1:.0f}Q{middle_x:.0f} {middle_y + bend:.0f} {x2:.0f} {y2:.0f}"
        elements.append(f'<path class="{kind}" d="{curve}"/>')
        arrow_class = "denied" if kind == "denied" else "atom"
        labels.append(_render_arrowhead((middle_x, middle_y + bend), (x2, y2), geometry.radius, arrow_class))
        labels.append(
            _render_text((middle_x, middle_y + bend / 2), PLACEHOLDERS.format_relation(atom.relation), "relation")
        )
    for term, (x, y) in positions.items():
        kind = "anchor" if isinstance(term, Anchor) else "answer" if term == formula.answer else "variable"
        elements.append(f'<circle class="{kind}" cx="{x:.0f}" cy="{y:.0f}" r="{geometry.radius}"/>')
        labels.append(_render_text((x, y), PLACEHOLDERS.format_term(term), f"{kind}-name"))
    size = f'width="{geometry.width}" viewBox="0 0 {geometry.width} {geometry.height}"'
    return f'<svg class="shape" {size} aria-hidden="true">{"".join(elements + labels if labelled else elements)}</svg>'
