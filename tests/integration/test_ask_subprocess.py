"""These tests run `openworld ask` in a subprocess."""

import itertools
import re
import signal
import subprocess
import sys

import pytest
from helpers.builders import ROOT, invoke_cli, run_cli_subprocess
from helpers.drug_graph import GRAPH, TREATS, write_drug_graph


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    write_drug_graph(tmp_path)


def test_ask_rejects_oversized_normal_form_before_loading_model(tmp_path):
    status, output = run_cli_subprocess("ask", "?y : " + " & ".join(["(r(a, ?y) | s(a, ?y))"] * 12), cwd=tmp_path)
    assert status == 1
    assert re.fullmatch(r"Error: .* 256 conjunctive queries.*\n", output)


def test_ask_flushes_complete_output_to_pipe():
    arguments = "ask", TREATS, *GRAPH, "--top", 100, "--explain"
    output = invoke_cli(*arguments)
    assert run_cli_subprocess(*arguments) == (0, output)


def test_sigint_stops_long_query():
    clique = " & ".join(f"affects(?x{a}, ?x{b})" for a, b in itertools.combinations(range(6), 2))
    arguments = ["ask", f"?x0 : {clique}", "--graph", ROOT / "data/umls/all.tsv"]
    script = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "from openworld.search import solver; from openworld.cli import main\n"
        "original = solver.charge_steps\n"
        "solver.charge_steps = lambda steps: (print(flush=True), setattr(solver, 'charge_steps', original))\n"
        "main()"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script, *arguments, "--budget", "1000000000"], **pipes) as process:
        try:
            process.stdout.readline()  # blocks until the search starts
            process.send_signal(signal.SIGINT)
            assert "Traceback" not in process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert process.returncode == 130
