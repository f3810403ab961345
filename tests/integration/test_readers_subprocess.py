"""The readers respect resource limits, the locale and exit codes in a separate process."""

import gzip
import json
import os
import resource
import subprocess
import sys
import zipfile
from pathlib import Path

from helpers.builders import run_cli_subprocess
from helpers.graph_files import join_rows, make_workbook, make_zip

FILES = Path(__file__).parents[1] / "files"
ROWS = [("Ann Lee", "knows", "Bob"), ("Bob", "knows", "Zoë"), ("Zoë", "likes", "007"), ("007", "knows", "Ann Lee")]
READ_FILES_SCRIPT = """
import sys
from openworld.datasets.loading import read_graph
from openworld.errors import OpenWorldError
for path in sys.argv[1:]:
    try:
        read_graph(path)
    except OpenWorldError as error:
        print(error)
"""


def test_oversized_input_raises_within_memory_and_cpu_limits(tmp_path):
    block = gzip.compress(b"a r b\n" * 2_000_000)
    nested = b"a r b"
    for _ in range(50):
        nested = gzip.compress(nested)
    declared = bytearray(make_zip({"edges.tsv": "a r b"}))
    size_offset = declared.index(b"PK\x01\x02") + 24
    declared[size_offset : size_offset + 4] = (4_000_000_000).to_bytes(4, "little")
    entity_declarations = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))
    depth = 200_000
    cases = {
        "12-gigabytes.gz": (block * 1000, "expands to more than"),
        "many-members.zip": (make_zip({f"{n}.gz": block for n in range(100)}), "expands to more than"),
        "declared.zip": (declared, "expands to more than"),
        "layers.gz": (nested, "layers"),
        "members.zip": (make_zip(dict.fromkeys(map(str, range(10_001)), ""), zipfile.ZIP_STORED), "more than 10,000"),
        "deep.json": (b"[" * depth + b"]" * depth, "200 levels"),
        "deep.jsonld": (b'{"@graph":' * depth + b"[]" + b"}" * depth, "200 levels"),
        "deep.graphml": (b"<graphml>" + b"<a>" * depth + b"</a>" * depth + b"</graphml>", "200 levels"),
        "deep.ttl": (b"<a> <b> " + b"<<( <a> <b> " * depth + b"<c>" + b" )>>" * depth + b" .", "200 levels"),
        "laughs.rdf": (
            f'<!DOCTYPE rdf:RDF [<!ENTITY e0 "ha">{entity_declarations}]><rdf:RDF/>'.encode(),
            "the entity 'e3' expands",
        ),
        "scattered.xlsx": (make_workbook(a={1: ["a"], 1_048_576: ["b"] * 26}), "1,048,576 rows by 26 columns"),
        "wide.csv": (b"a," * depth + b"\n", "columns, above the limit"),
    }
    for name, (content, _) in cases.items():
        (tmp_path / name).write_bytes(content)

    def set_resource_limits():
        resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

    arguments = [sys.executable, "-c", READ_FILES_SCRIPT, *cases]
    process = subprocess.run(
        arguments, cwd=tmp_path, preexec_fn=set_resource_limits, capture_output=True, text=True, check=True
    )
    for line, (name, (_, expected_text)) in zip(process.stdout.splitlines(), cases.items(), strict=True):
        assert line.startswith(name)
        assert expected_text in line


def test_check_prints_valid_json_in_c_locale():
    status, output = run_cli_subprocess(
        "check", FILES / "accent.tsv", "--json", env=os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0"}
    )
    assert (status, json.loads(output)["first_triples"][0][0]) == (0, "érable")


def test_check_prints_summary_and_fails_on_missing_file(tmp_path):
    (tmp_path / "edges.txt").write_bytes(join_rows(ROWS + ROWS[:1]))
    status, output = run_cli_subprocess("check", tmp_path / "edges.txt", "--json")
    assert status == 0
    assert json.loads(output).items() >= {"entities": 4, "relations": 2, "triples": 4, "duplicates": 1}.items()
    assert run_cli_subprocess("check", tmp_path / "absent.txt") == (
        1,
        f"Error: File not found: {tmp_path / 'absent.txt'}\n",
    )
