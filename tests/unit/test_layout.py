"""Check the layout of the test suite: unit tests start no subprocess, and no test module imports another."""

import ast
import re

import pytest
from helpers.builders import ROOT

TEST_DIRECTORY = ROOT / "tests"
# The modules and functions that start a process, as patterns of a dotted name.
SUBPROCESS_PATTERN = re.compile(
    r"(subprocess|multiprocessing|helpers\.snippets)(\.\w+)*$"
    r"|os\.(system|popen|fork|forkpty|(posix_)?spawn\w*)$"
    r"|.*\b(ProcessPoolExecutor|Popen|run_cli_subprocess|create_subprocess_\w+)$"
)
TEST_MODULE_PATTERN = re.compile(r"(.*\.)?(test_\w+|conftest)(\.|$)")


def list_imported_names(source):
    """Return the dotted name of each module or member that `source` imports."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names += [f"{node.module or ''}.{alias.name}" for alias in node.names]
    return names


def find_subprocess_references(source):
    attributes = [ast.unparse(node) for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Attribute)]
    return sorted(set(filter(SUBPROCESS_PATTERN.match, list_imported_names(source) + attributes)))


def find_test_module_imports(source):
    names = (name for name in list_imported_names(source) if not name.startswith("openworld."))
    return sorted(filter(TEST_MODULE_PATTERN.match, names))


def collect_violations(directory, find_violations):
    """Return the non-empty results of `find_violations` for the modules under `directory`, by relative path."""
    paths = sorted(directory.rglob("*.py"))
    assert paths
    return {str(path.relative_to(ROOT)): names for path in paths if (names := find_violations(path.read_text()))}


def test_unit_tests_start_no_subprocess():
    assert collect_violations(TEST_DIRECTORY / "unit", find_subprocess_references) == {}


def test_no_module_imports_test_module():
    assert collect_violations(TEST_DIRECTORY, find_test_module_imports) == {}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("import subprocess", ["subprocess"]),
        ("from helpers.builders import ROOT, run_cli_subprocess", ["helpers.builders.run_cli_subprocess"]),
        ("import os\nos.system('true')", ["os.system"]),
        ("import os\nos.getpid()", []),
    ],
)
def test_subprocess_references_are_detected(source, expected):
    assert find_subprocess_references(source) == expected


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("from unit.qa.test_asking import model", ["unit.qa.test_asking.model"]),
        ("from . import test_asking", [".test_asking"]),
        ("from helpers.builders import ROOT", []),
    ],
)
def test_test_module_imports_are_detected(source, expected):
    assert find_test_module_imports(source) == expected
