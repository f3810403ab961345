"""`openworld inspect` lists the supporting methods without importing torch."""

import subprocess
import sys

from helpers.builders import ROOT

from openworld.methods.registry import BUILT_IN


def test_inspect_does_not_import_torch():
    command = [sys.executable, "-X", "importtime", "-m", "openworld", "inspect", "2p"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    modules = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "openworld.cli" in modules
    assert not modules & {"torch", "numba", "numpy"}
    assert result.stdout.splitlines()[-1].split() == list(BUILT_IN)
