"""Checks XML before a reader expands it."""

import re
from xml.parsers import expat

from openworld.datasets.io.decompression import InputFile
from openworld.datasets.io.format_detection import MAX_DEPTH
from openworld.errors import OpenWorldError

MAX_ENTITY_LENGTH = 1000  # ontologies use entities to abbreviate addresses


def validate_xml(file: InputFile) -> str:
    """Return the text of `file` without its XML declaration.

    Raise an error if it is malformed, exceeds the depth or entity limits, or has external entities.
    """
    text = re.sub(r"\A(\s*)<\?xml\s[^>\n]*\?>", r"\1", file.text)
    parser = expat.ParserCreate()
    depth = 0
    entity_lengths: dict[str, int] = {}

    def build_error(cause: str) -> OpenWorldError:
        return OpenWorldError(f"{file.label}, line {parser.CurrentLineNumber}: {cause}.")

    def handle_start(*_: object) -> None:
        nonlocal depth
        depth += 1
        if depth > MAX_DEPTH:
            raise build_error(f"elements nest more than {MAX_DEPTH} levels deep, which is the limit")

    def handle_end(_: str) -> None:
        nonlocal depth
        depth -= 1

    def handle_entity(name: str, _: bool, value: str | None, *rest: object) -> None:
        if value is None:
            raise build_error(f"the entity {name!r} refers to an external file, and those are never fetched")
        references = re.findall(r"&([^&;]+);", value)
        entity_lengths[name] = len(value) + sum(entity_lengths.get(reference, 0) for reference in references)
        if entity_lengths[name] > MAX_ENTITY_LENGTH:
            raise build_error(f"the entity {name!r} expands to more than {MAX_ENTITY_LENGTH} characters, the limit")

    parser.StartElementHandler, parser.EndElementHandler, parser.EntityDeclHandler = (
        handle_start,
        handle_end,
        handle_entity,
    )
    try:
        parser.Parse(text, True)
    except expat.ExpatError as error:
        raise build_error(f"this is not well-formed XML: {expat.ErrorString(error.code)}") from None
    # Other parsers accept declarations that expat ignores: repeated ones, and those inside comments.
    if text.count("<!ENTITY") > len(entity_lengths):
        raise OpenWorldError(f"{file.label} declares an entity twice, or inside a comment. Remove that declaration.")
    return text
