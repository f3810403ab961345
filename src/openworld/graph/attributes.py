"""Builds tables of attributes. An attribute links an entity to a literal: a text, a number, a date or a truth value."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc
lazy import pyoxigraph as ox

XSD = "http://www.w3.org/2001/XMLSchema#"
LITERAL_FIELDS = ("value", "datatype", "language")  # the datatype of a text is empty
ATTRIBUTE_FIELDS = ("entity", "attribute", *LITERAL_FIELDS)

type Literal = tuple[str, str, str]  # the values of `LITERAL_FIELDS`


def build_attribute_table(rows: Sequence[tuple[str, ...]] = ()) -> pa.Table:
    """Return a table of `rows`, each of which has the values of `ATTRIBUTE_FIELDS`."""
    return pa.table(
        {
            name: pa.chunked_array([[row[index] for row in rows]], pa.string())
            for index, name in enumerate(ATTRIBUTE_FIELDS)
        }
    )


def to_rdf_literal(literal: Literal) -> ox.Literal:
    """Convert `literal` to an Oxigraph term. An invalid language tag or datatype IRI is omitted."""
    value, datatype, language = literal
    try:
        return ox.Literal(value, datatype=ox.NamedNode(datatype) if datatype else None, language=language or None)
    except ValueError:
        return ox.Literal(value)


def from_rdf_literal(term: ox.Literal) -> Literal:
    """Convert the Oxigraph `term` to a literal."""
    is_text = term.language or term.datatype.value == f"{XSD}string"
    return term.value, "" if is_text else term.datatype.value, (term.language or "").lower()


def canonicalize_literals(literals: Sequence[Literal]) -> list[Literal]:
    """Return the canonical form of each of `literals`, so that `01` and `1` are one integer."""
    store, predicate = ox.Store(), ox.NamedNode("urn:value")
    store.extend(
        ox.Quad(ox.NamedNode(f"urn:{index}"), predicate, to_rdf_literal(literal))
        for index, literal in enumerate(literals)
    )
    canonical_literals = list(literals)
    for subject, _, term, _ in store:
        canonical_literals[int(subject.value.removeprefix("urn:"))] = from_rdf_literal(term)
    return canonical_literals


def merge_attribute_tables(tables: Sequence[pa.Table]) -> pa.Table:
    """Return the distinct rows of `tables`, sorted by attribute and entity, with literals in canonical form."""
    table = pa.concat_tables([build_attribute_table(), *tables])
    if not table.num_rows:
        return table
    is_typed = pc.not_equal(table["datatype"], "")
    if rows := list(zip(*table.filter(is_typed).to_pydict().values(), strict=True)):
        literals = list({row[2:] for row in rows})
        canonical_literals = dict(zip(literals, canonicalize_literals(literals), strict=True))
        typed_table = build_attribute_table([(*row[:2], *canonical_literals[row[2:]]) for row in rows])
        table = pa.concat_tables([table.filter(pc.invert(is_typed)), typed_table])
    table = table.group_by(ATTRIBUTE_FIELDS, use_threads=False).aggregate([])
    return table.sort_by([(name, "ascending") for name in ("attribute", "entity", *LITERAL_FIELDS)])


def to_python_value(literal: Literal) -> str | int | float | bool:
    """Return the canonical `literal` as a finite number or a boolean if it is one, and otherwise as text."""
    value, datatype, _ = literal
    if datatype == f"{XSD}boolean" and value in ("true", "false"):
        return value == "true"
    if datatype.removeprefix(XSD) in ("integer", "decimal", "double", "float"):
        digits = value.removeprefix("-")
        if digits.isascii() and digits.replace(".", "", 1).isdecimal() and len(digits) < 300:
            return int(value) if digits.isdecimal() else float(value)
    return value
