"""Writes a graph in each format and dialect, with libraries other than the readers' where there are any."""

import bz2
import csv
import gzip
import io
import json
import lzma
import tarfile
import zipfile
from compression import zstd
from functools import partial
from urllib.parse import quote
from xml.sax.saxutils import escape, quoteattr

import pandas as pd
import pyoxigraph as ox

EDGE_CASE_NAMES = [
    "NA", "nan", "null", "007", "1.0", "1e5", "-1", "True", "C#", "#1 hit", "50%", "Zoë", "東京", "🌳", "Ann Lee",
    "a,b", "a, b, c", "x;y", "p|q", "it's", '5" disk', '"Weird" Al', 'the "old" elm', "back\\slash", "<b>", "a&b",
    "=1+1", "{x}", "[y]", "Gene::1", "http://e.org/x", "tall\xa0elm", "source", "type", "head", "a!b", "_:b",
]  # fmt: skip
HEADER = ("head", "relation", "tail")


def get_facts(graph, column="key"):
    entities, relations = graph.entities[column].to_pylist(), graph.relations[column].to_pylist()
    return {(entities[head], relations[relation // 2], entities[tail]) for head, relation, tail in graph.triples}


def make_random_rows(random, names=EDGE_CASE_NAMES, count=40):
    """Distinct facts over 12 entities and 3 relations."""
    selected = random.sample(names, 15)
    rows = (
        (random.choice(selected[:12]), random.choice(selected[12:]), random.choice(selected[:12])) for _ in range(count)
    )
    return list(dict.fromkeys(rows))


def to_delimited(rows, header=True, encoding="utf-8", **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows([HEADER, *rows] if header else rows)
    return text.getvalue().encode(encoding)


def join_rows(rows, separator="\t"):
    return "".join(separator.join(row) + "\n" for row in rows).encode()


def make_zip(members, method=zipfile.ZIP_DEFLATED):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return packed.getvalue()


def make_tar(members, mode="w:gz"):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode=mode) as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def make_workbook(**sheets):
    """Each sheet is a list of rows, or a dictionary from row numbers to rows."""
    main = 'xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"'
    office = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"

    def cell(reference, value):
        if isinstance(value, str):
            return f'<c r="{reference}" t="inlineStr"><is><t>{escape(value)}</t></is></c>'
        return f'<c r="{reference}"><v>{value}</v></c>'

    def format_sheet(rows):
        numbered = rows.items() if isinstance(rows, dict) else enumerate(rows, start=1)
        cells = (
            "".join(cell(f"{chr(65 + index)}{n}", target) for index, target in enumerate(row)) for n, row in numbered
        )
        return f"<worksheet {main}><sheetData>{''.join(f'<row>{row}</row>' for row in cells)}</sheetData></worksheet>"

    def format_relationships(kind, targets):
        listed = "".join(
            f'<Relationship Id="r{index}" Type="{office}/{kind}" Target="{target}"/>'
            for index, target in enumerate(targets)
        )
        return f"<Relationships>{listed}</Relationships>"

    listed = "".join(
        f'<sheet name="{name}" sheetId="{index + 1}" r:id="r{index}"/>' for index, name in enumerate(sheets)
    )
    parts = {f"worksheets/sheet{index}.xml": format_sheet(rows) for index, rows in enumerate(sheets.values())}
    return make_zip(
        {
            "[Content_Types].xml": "<Types/>",
            "_rels/.rels": format_relationships("officeDocument", ["xl/workbook.xml"]),
            "xl/workbook.xml": f'<workbook {main} xmlns:r="{office}"><sheets>{listed}</sheets></workbook>',
            "xl/_rels/workbook.xml.rels": format_relationships("worksheet", parts),
            **{f"xl/{name}": content for name, content in parts.items()},
        }
    )


def to_graphml(rows):
    edges = "".join(
        f'<edge source={quoteattr(head)} target={quoteattr(tail)}><data key="d0">{escape(relation)}</data></edge>\n'
        for head, relation, tail in rows
    )
    return (
        '<?xml version="1.0" encoding="UTF-8"?>\n<graphml xmlns="http://graphml.graphdrawing.org/xmlns">'
        f'<key id="d0" for="edge" attr.name="relation"/><graph edgedefault="directed">{edges}</graph></graphml>'
    ).encode()


def to_obo(rows):
    """Names need not be ids there, so they are given by `name`."""
    ids = {name: f"X:{index}" for index, name in enumerate(dict.fromkeys(cell for row in rows for cell in row))}
    stanzas = ["format-version: 1.4\n"]
    for name, key in ids.items():
        kind = "Typedef" if any(name == row[1] for row in rows) else "Term"
        links = "".join(f"relationship: {ids[relation]} {ids[tail]}\n" for head, relation, tail in rows if head == name)
        text = "".join(f"\\{character}" if character in '\\!{"' else character for character in name)
        stanzas.append(f"[{kind}]\nid: {key}\nname: {text}\n{links}")
    return "\n".join(stanzas).encode()


def to_rdf(rows, syntax):
    """The names are labels."""
    names = dict.fromkeys(cell for row in rows for cell in row)
    nodes = {name: ox.NamedNode(f"http://e.org/{quote(name, safe='')}/n{index}") for index, name in enumerate(names)}
    label = ox.NamedNode("http://www.w3.org/2000/01/rdf-schema#label")
    graph = ox.NamedNode("http://e.org/g") if syntax in (ox.RdfFormat.N_QUADS, ox.RdfFormat.TRIG) else ox.DefaultGraph()
    quads = [ox.Quad(*map(nodes.get, row), graph) for row in rows]
    return ox.serialize(
        quads + [ox.Quad(node, label, ox.Literal(name), graph) for name, node in nodes.items()], format=syntax
    )


def to_dataframe(rows):
    return pd.DataFrame(rows, columns=list(HEADER))


def to_node_link_json(rows):
    links = [{"source": head, "target": tail, "relation": relation, "key": 0} for head, relation, tail in rows]
    return json.dumps(
        {"directed": True, "graph": {}, "nodes": [{"id": row[0]} for row in rows], "links": links}
    ).encode()


RDF_SUFFIXES = ("nt", "nq", "ttl", "trig", "n3", "rdf", "jsonld")
WRITERS = {
    "commas.csv": to_delimited,
    "no-header.csv": partial(to_delimited, header=False),
    "all-quoted.csv": partial(to_delimited, quoting=csv.QUOTE_ALL),
    "all-quoted-no-header.tsv": partial(to_delimited, header=False, delimiter="\t", quoting=csv.QUOTE_ALL),
    "semicolons.csv": partial(to_delimited, delimiter=";", lineterminator="\r\n", encoding="utf-8-sig"),
    "bars.txt": partial(to_delimited, delimiter="|"),
    "spaces.txt": partial(to_delimited, delimiter=" "),
    "excel-unicode.txt": partial(to_delimited, delimiter="\t", lineterminator="\r\n", encoding="utf-16"),
    "unquoted.tsv": join_rows,
    "padded.csv": lambda rows: join_rows(
        [['"' + cell.replace('"', '""') + '"' for cell in row] for row in [HEADER, *rows]], " , "
    ),
    "pandas-index.csv": lambda rows: to_dataframe(rows).to_csv().encode(),
    "edges.sif": join_rows,
    "edges.parquet": lambda rows: to_dataframe(rows).to_parquet(),
    "edges.xlsx": lambda rows: make_workbook(Sheet1=[["My graph"], [], HEADER, *rows]),
    "lists.json": lambda rows: json.dumps(rows, indent=1).encode(),
    "lists.jsonl": lambda rows: "".join(json.dumps(row) + "\n" for row in rows).encode(),
    "objects.jsonl": lambda rows: to_dataframe(rows).to_json(orient="records", lines=True).encode(),
    **{
        f"{orient}.json": lambda rows, orient=orient: to_dataframe(rows).to_json(orient=orient).encode()
        for orient in ("records", "columns", "split", "index", "table")
    },
    "node-link.json": to_node_link_json,
    "edges.graphml": to_graphml,
    "edges.obo": to_obo,
    **{f"edges.{suffix}": partial(to_rdf, syntax=ox.RdfFormat.from_extension(suffix)) for suffix in RDF_SUFFIXES},
}
COMPRESSORS = {
    "": lambda name, content: content,
    ".gz": lambda name, content: gzip.compress(content),
    ".bz2": lambda name, content: bz2.compress(content),
    ".xz": lambda name, content: lzma.compress(content, preset=0),
    ".zst": lambda name, content: zstd.compress(content),
    ".zip": lambda name, content: make_zip(
        {f"data/{name}": content, "README.md": "Read me", f"__MACOSX/._{name}": "?"}
    ),
    ".tar": lambda name, content: make_tar({name: content}, "w"),
    ".tar.gz": lambda name, content: make_tar({f"./{name}.gz": gzip.compress(content), "LICENSE": b"MIT"}),
}
