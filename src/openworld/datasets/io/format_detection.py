"""Detects a file's format from its content, and from its suffix where the content is ambiguous."""

import io
import re
import zipfile
from enum import StrEnum

from openworld.datasets.io.decompression import InputFile
from openworld.errors import OpenWorldError

MAX_DEPTH = 200  # the nesting limit of JSON, XML and RDF quoted triples


class Format(StrEnum):
    """Enumerates the supported file formats."""

    TEXT = "delimited text"
    PARQUET = "Parquet"
    XLSX = "xlsx"
    JSON = "JSON"
    SIF = "SIF"
    GRAPHML = "GraphML"
    OBO = "OBO"
    TURTLE = "Turtle"  # with N-Triples, N-Quads and TriG, which only a parser can tell apart
    N3 = "N3"
    RDF_XML = "RDF/XML"
    JSON_LD = "JSON-LD"


SUFFIXES = {
    **dict.fromkeys((".nt", ".ntriples", ".ttl", ".turtle", ".nq", ".nquads", ".trig"), Format.TURTLE),
    ".n3": Format.N3,
    ".sif": Format.SIF,
    ".obo": Format.OBO,
    ".jsonld": Format.JSON_LD,
}
UNSUPPORTED_BINARY_FORMATS = {
    rb"%PDF-": "a PDF",
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a": "an image",
    rb"SQLite format 3\0": "an SQLite database",
    rb".{8}DUCK\x40?\0": "a DuckDB database",
    rb"\xd0\xcf\x11\xe0": "an old or encrypted Office document, such as xls",
    rb"\x89HDF": "an HDF5 file",
    rb"\x93NUMPY": "a NumPy array",
    rb"\x80[\x02-\x05]": "a Python pickle",
    rb"ARROW1|FEA1|\xff\xff\xff\xff": "an Arrow or Feather file",
    rb"7z\xbc\xaf": "a 7z archive",
    rb"Rar!\x1a": "a RAR archive",
    rb"RD[AX][23]\n|X\n\0\0\0": "an R data file",
    rb"\$HDT": "an HDT file",
    rb"Obj\x01": "an Avro file",
    rb"\x7fELF": "a program",
}
UNSUPPORTED_TEXT_FORMATS = {
    r"(strict\s+)?(di)?graph(\s+(\w+|\"[^\"]*\"))?\s*\{": "a Graphviz DOT file",
    r"(Creator [^\n]*\s+(Version [^\n]*\s+)?)?graph\s*\[": "a GML file",
    r"(?i)\*(vertices|network) ": "a Pajek file",
    r"%%MatrixMarket": "a Matrix Market file",
    r"\{\\rtf": "an RTF document",
    r"(Prefix|Ontology)(\(|: )": "OWL in functional or Manchester syntax",
    r"(CREATE|MERGE) \(|:begin\n": "a Cypher script",
    r"CREATE TABLE |INSERT INTO ": "an SQL script",
    r"\w+\([^(),\n]*,[^(),\n]*\)\.?(\n|$)": "a list of Prolog or Datalog facts",
    r"(\([^(),\n]*,[^()\n]*\),?\s*\n){2}|\[\s*\(['\"]": "a list of tuples in brackets",
    r"(\[\s*)?(\[\s*'|\{\s*'\w+':)": "Python's own notation, with single quotes",
    r"---\n|%YAML ": "a YAML file",
}
UNSUPPORTED_XML_FORMATS = {
    "gexf": "a GEXF file",
    "ontology": "OWL in OWL/XML syntax",
    "svg": "an image",
    "sparql": "SPARQL's XML",
}

_NODE = r"(<[^<>\s]*>|_:[^\s<]+)"
_STATEMENT = rf"{_NODE}\s*(<[^<>\s]*>|a\s)\s*[<\"_\[(\d].*[.;,]\s*(#.*)?(\n|$)"
_TURTLE = rf"@(prefix|base)\s|(?i:prefix\s+\S*:\s*<|base\s+<)|{_STATEMENT}|((?i:graph)\s+)?({_NODE}\s*)?\{{\s*{_NODE}\s"
_XML_ROOT = r"(?:<\?.*?\?>\s*|<!--.*?-->\s*)*+<(?:!DOCTYPE\s+)?(?:[\w.-]+:)?([\w.-]+)(?=[\s>]|/>)"


def detect_format(file: InputFile) -> Format:
    """Return the format of `file`. If it is unsupported, raise an error that names it."""
    content = file.content
    if content.startswith(b"PAR1") and (content.endswith(b"PAR1") or file.suffix == ".parquet"):
        return Format.PARQUET
    if content.startswith(b"PK\x03\x04"):
        if "xl/workbook.xml" in zipfile.ZipFile(io.BytesIO(content)).namelist():
            return Format.XLSX
        raise _build_unsupported_format_error(file, "an office document other than xlsx")
    for magic, description in UNSUPPORTED_BINARY_FORMATS.items():
        if re.match(magic, content, re.DOTALL):
            raise _build_unsupported_format_error(file, description)
    prefix = file.text[:100_000].lstrip()
    if not prefix and not file.text.strip():
        raise OpenWorldError(f"{file.label} is empty.")
    if prefix.startswith("version https://git-lfs"):
        raise OpenWorldError(f"{file.label} is a Git LFS pointer, not the data. Run `git lfs pull`.")
    if re.match(r"/annex/objects/", prefix):
        raise OpenWorldError(f"{file.label} is a git-annex pointer, not the data. Run `git annex get`.")
    uncommented = re.sub(r"\A(?:[#!].*\s*)*+", "", prefix)[:5000]
    if re.match(_TURTLE, uncommented) and not _is_comma_separated(uncommented):
        return Format.N3 if file.suffix == ".n3" else Format.TURTLE
    if xml_format := _detect_xml_format(file, prefix):
        return xml_format
    if re.match(r"format-version:|\[(Term|Typedef|Instance)\]\n", uncommented):
        return Format.OBO
    for pattern, description in UNSUPPORTED_TEXT_FORMATS.items():
        if re.match(pattern, prefix):
            raise _build_unsupported_format_error(file, description)
    # JSON after a comment or a code fence is invalid, but must get a JSON error rather than be parsed as a table.
    if _is_json(file, re.sub(r"(?s)\A(?:(?://|# |```)[^\n]*\s*|/\*.*?\*/\s*)*+", "", prefix)):
        is_linked_data = file.suffix == ".jsonld" or re.search(r'"@(context|graph|id)"\s*:', prefix)
        return Format.JSON_LD if is_linked_data else Format.JSON
    if "\0" in file.text and SUFFIXES.get(file.suffix) != Format.TURTLE:
        raise OpenWorldError(f"{file.label} contains binary data, or text in an unknown encoding. Save it as UTF-8.")
    return SUFFIXES.get(file.suffix, Format.TEXT)


def _is_comma_separated(prefix: str) -> bool:
    """Return whether the text has tabs and no full stop, so that `<a> <b> <c>,` is a table row, not Turtle."""
    return "\t" in prefix.partition("\n")[0] and not re.search(r"\.\s*(#.*)?$", prefix, re.MULTILINE)


def _is_json(file: InputFile, prefix: str) -> bool:
    if file.suffix in (".json", ".jsonl", ".ndjson", ".jsonld"):
        return prefix.startswith(("{", "["))
    return bool(re.match(r'\{\s*"[^"\n]*"\s*:|\[\s*(\[\s*["\d]|\{\s*")|\[\s*("|\d+\s*,).*\]\s*(\n|$)', prefix[:5000]))


def _detect_xml_format(file: InputFile, prefix: str) -> Format | None:
    match = re.match(_XML_ROOT, prefix, re.DOTALL)
    root = match[1].lower() if match else ""
    is_declared_xml = prefix.startswith(("<?xml", "<!")) or file.suffix in (".xml", ".html", ".graphml", ".rdf", ".owl")
    # A table may begin with a name in angle brackets, as YAGO's do.
    if not match or not (is_declared_xml or root in ("html", "graphml") or re.match(r"[^>]*\sxmlns", prefix)):
        return None
    if root == "html":
        raise OpenWorldError(f"{file.label} is an HTML page, not the data. Download the raw file.")
    if root == "graphml":
        return Format.GRAPHML
    if root == "rdf" or (root not in UNSUPPORTED_XML_FORMATS and "22-rdf-syntax-ns#" in prefix):
        return Format.RDF_XML
    raise _build_unsupported_format_error(
        file, UNSUPPORTED_XML_FORMATS.get(root, f"XML with the root <{match[1]}>, neither GraphML nor RDF/XML")
    )


def _build_unsupported_format_error(file: InputFile, description: str) -> OpenWorldError:
    return OpenWorldError(
        f"{file.label}: this is {description}. "
        "Export the graph as CSV, TSV, Parquet, xlsx, JSON, SIF, GraphML, OBO or RDF."
    )
