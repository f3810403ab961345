"""Builds tables of display names, types and synonyms by key. An empty cell means a missing value."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

NAMESPACE_SEPARATOR = "::"
SYNONYMS_TYPE = pa.list_(pa.string())
INVISIBLE_CHARACTERS = "\u00ad\u200b\u2060\ufeff"
UNUSUAL_SPACE_PATTERN = f"  |[\t\n\xa0\u2000-\u200a\u202f\u205f\u3000{INVISIBLE_CHARACTERS}]"


@dataclass
class Description:
    """Accumulates the name, types and synonyms of one key while a file is read."""

    name: str = ""
    types: set[str] = field(default_factory=set)
    synonyms: list[str] = field(default_factory=list)


def normalize_spaces(text: str) -> str:
    """Return `text` without invisible characters, and with each run of whitespace as one plain space."""
    return " ".join((text if text.isascii() else re.sub(f"[{INVISIBLE_CHARACTERS}]", "", text)).split())


def replace_keys(table: pa.Table, columns: Sequence[str], replacements: Mapping[str, str]) -> pa.Table:
    """Return `table` with the cells of `columns` mapped through `replacements`."""
    for column in columns if replacements else ():
        indices = pc.index_in(table[column], pa.array(list(replacements), pa.string()))
        cells = pc.coalesce(pa.array(list(replacements.values()), pa.string()).take(indices), table[column])
        table = table.set_column(table.column_names.index(column), column, cells)
    return table


def build_name_table(
    keys: pa.Array, names: pa.Array | None = None, types: pa.Array | None = None, synonyms: pa.Array | None = None
) -> pa.Table:
    """Return a table of `keys` with their `names`, `types` and `synonyms`. An omitted column is empty."""
    blank = pa.repeat("", len(keys))
    return pa.table(
        {
            "key": keys,
            "name": blank if names is None else names,
            "type": blank if types is None else types,
            "synonyms": pa.nulls(len(keys), SYNONYMS_TYPE) if synonyms is None else synonyms,
        }
    )


def convert_descriptions(descriptions: Mapping[str, Description]) -> pa.Table:
    """Return the name table of `descriptions`, which maps each key to its description."""
    values = descriptions.values()
    texts = (
        list(descriptions),
        [description.name for description in values],
        ["|".join(sorted(description.types)) for description in values],
    )
    keys, names, types = (pa.chunked_array([cells], pa.string()) for cells in texts)
    return build_name_table(
        keys, names, types, pa.array([description.synonyms or None for description in values], SYNONYMS_TYPE)
    )


def make_empty_synonyms(count: int) -> pa.Array:
    """Return a column of `count` empty synonym lists."""
    return pa.repeat(pa.scalar([], SYNONYMS_TYPE), count)


def select_first_nonempty(columns: Sequence[pa.Array]) -> pa.Array:
    """Return the first non-empty cell of `columns` in each row."""
    return reduce(lambda first, second: pc.if_else(pc.equal(first, ""), second, first), columns)


def add_namespace_prefix(keys: pa.Array, namespace: str | pa.Array) -> pa.Array:
    """Prefix each non-empty one of `keys` with `namespace`, a string or one per key, as in `Person::1`."""
    is_unchanged = pc.or_(pc.equal(keys, ""), pc.equal(namespace, ""))
    return pc.if_else(is_unchanged, keys, pc.binary_join_element_wise(namespace, keys, NAMESPACE_SEPARATOR))


def merge_name_tables(keys: pa.Array, tables: Sequence[pa.Table] = ()) -> pa.Table:
    """Return the name table of `keys`, with the first non-empty values in `tables`. The default name is the key.

    If every key has a namespace, such as `Gene::1234` in Hetionet and DRKG, the namespace is the default type.
    """
    names = pa.concat_tables([build_name_table(keys[:0]), *tables])

    def get_first_values(column: str, is_filled: pa.Array) -> pa.Array:
        filled = names.select(["key", column]).filter(is_filled)
        return filled[column].take(pc.index_in(keys, filled["key"].combine_chunks()))

    name, declared_type = (
        get_first_values(column, pc.not_equal(names[column], "")).fill_null("") for column in ("name", "type")
    )
    types = [declared_type]
    if pc.all(pc.match_substring_regex(keys, f"^.+{NAMESPACE_SEPARATOR}")).as_py():
        types.append(pc.list_element(pc.split_pattern(keys, NAMESPACE_SEPARATOR, max_splits=1), 0))
    synonyms = get_first_values("synonyms", pc.is_valid(names["synonyms"])).fill_null(pa.scalar([], SYNONYMS_TYPE))
    return build_name_table(keys, select_first_nonempty([name, keys]), select_first_nonempty(types), synonyms)
