"""Reads OBO ontologies. `is_a`, `instance_of` and `relationship` lines are the facts."""

import io
import re
from collections import Counter

import numpy as np
lazy import fastobo

from openworld.datasets.io.decompression import InputFile
from openworld.datasets.readers.triple_file import TripleFile
from openworld.errors import OpenWorldError
from openworld.graph.knowledge_graph import build_triple_table
from openworld.graph.names import Description, convert_descriptions

PARSED_TAGS = "id|name|namespace|synonym|is_a|instance_of|relationship|is_obsolete|is_symmetric"
QUALIFIED_LINE_PATTERN = r"(?m)^(is_a:|relationship:)[ \t]*([^!{\n]*)\{(.*)\}.*"
NEGATION_PREFIX = "__not__"  # marks a relation for the parser, which does not return qualifiers


def read_obo(file: InputFile) -> TripleFile:
    """Read the triples, names and symmetric relations of the OBO ontology in `file`."""
    text, annotation_count = _strip_annotations(file.text)
    default_types = re.findall(r"(?m)^default-namespace:\s*(\S+)", file.text)[:1]
    rows: list[tuple[str, str, str]] = []
    terms: dict[str, Description] = {}
    relations: dict[str, Description] = {}
    symmetric_relations = set()
    skipped_counts = Counter({"lines of definitions, cross-references and other annotations": annotation_count})

    def apply_qualifiers(line: re.Match[str]) -> str:
        """Return `line` as a fact or a negated fact, or blank if its qualifiers make it conditional or optional."""
        qualifiers = dict(re.findall(r'(\w+)\s*=\s*"((?:[^"\\]|\\.)*)"', line[3]))
        if (
            line[1] == "relationship:"
            and "gci_relation" not in qualifiers
            and "0" in (qualifiers.get("cardinality"), qualifiers.get("maxCardinality"))
        ):
            skipped_counts["links with a cardinality of 0"] += 1
            return f"{line[1]} {NEGATION_PREFIX}{line[2]}"
        minimum = qualifiers.get("cardinality") or qualifiers.get(
            "minCardinality", "0" if "maxCardinality" in qualifiers else "1"
        )
        is_universal = qualifiers.get("all_only") == "true" and qualifiers.get("all_some") != "true"
        if "gci_relation" in qualifiers or minimum == "0" or is_universal:
            skipped_counts["conditional or optional links"] += 1
            return ""
        return f"{line[1]} {line[2]}"

    text = re.sub(QUALIFIED_LINE_PATTERN, apply_qualifiers, text)
    try:
        frames = list(fastobo.iter(io.BytesIO(text.encode()), threads=1))
    except SyntaxError as error:
        raise OpenWorldError(f"{file.label}, line {error.lineno} cannot be read as OBO: {error.msg}.") from None
    for frame in frames:
        key = str(frame.id)
        is_relation = isinstance(frame, fastobo.typedef.TypedefFrame)
        description = (relations if is_relation else terms).setdefault(key, Description())
        facts, is_obsolete = [], False
        for clause in frame:
            match tag := clause.raw_tag():
                case "name":
                    description.name = clause.name.strip()
                case "namespace":
                    description.types.add(str(clause.namespace))
                case "synonym":
                    description.synonyms.append(clause.synonym.desc)
                case "is_a":
                    facts.append((key, tag, clause.raw_value()))
                case "relationship":
                    relation, tail = clause.raw_value().split(" ", 1)
                    facts.append((key, relation, tail))
                case "is_obsolete":
                    is_obsolete = clause.obsolete
                case "is_symmetric" if clause.symmetric:
                    symmetric_relations.add(key)
        if is_relation or is_obsolete:
            skipped_counts["links between relations" if is_relation else "links of obsolete terms"] += len(facts)
        else:
            rows += facts
    for description in terms.values():
        description.types = description.types or set(default_types)
    is_false = np.array([row[1].startswith(NEGATION_PREFIX) for row in rows], bool)
    rows = [(head, relation.removeprefix(NEGATION_PREFIX), tail) for head, relation, tail in rows]
    return TripleFile(
        file.label,
        build_triple_table(rows),
        ["id", "is_a or relationship", "its term"],
        "OBO",
        skipped_counts=dict(skipped_counts),
        names=[convert_descriptions(terms)],
        relation_names=[convert_descriptions(relations)],
        undirected=np.array([row[1] in symmetric_relations for row in rows], bool),
        is_false=is_false,
    )


def _strip_annotations(text: str) -> tuple[str, int]:
    """Return `text` with annotation lines blanked, and their count.

    The parser is strict, and real ontologies have syntax errors in annotations. It does not support instances, so they
    are rewritten as terms.
    """
    text = re.sub(r"(?m)^[ \t]+|^!.*", "", text).replace("[Instance]\n", "[Term]\n")
    text = re.sub(r"(?m)^instance_of:", "relationship: instance_of ", text)
    text = re.sub(r'(?m)^(?:\w+_)?(synonym: *"(?:[^"\\\n]|\\.)*+").*', r"\1 RELATED []", text)
    text, annotation_count = re.subn(rf"(?m)^(?!(?:{PARSED_TAGS}):)[\w-]+:.*", "", text)
    return text + "\n", annotation_count
