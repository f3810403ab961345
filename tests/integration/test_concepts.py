"""The numbers, outputs and figures of docs/concepts/open-world.md."""

import re
import runpy
import shlex
from pathlib import Path

import pytest
import torch
from typer.testing import CliRunner

from openworld.cli import app

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/concepts/open-world.md").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def script():
    return runpy.run_path(str(ROOT / "scripts/draw_concepts.py"))


def test_toy_graph_matches_script(script):
    edges = {(head, tail): float(truth) for head, truth, tail in re.findall(r"(\w+) ─([\d.]+)→ (\w+)", PAGE)}
    assert edges == {(head, tail): truth for (head, _, tail), truth in script["EDGE_TRUTHS"].items()}


def test_t_norm_table_matches_solver(script):
    assert script["format_t_norm_table"]() in PAGE


@pytest.mark.parametrize("command", ["ask", "inspect"])
def test_command_prints_documented_output(command, monkeypatch, tmp_path):
    monkeypatch.chdir(ROOT)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    arguments, expected = re.search(rf"^openworld ({command} .*?)\n.*?```text\n(.*?)```", PAGE, re.M | re.S).groups()
    result = CliRunner().invoke(app, shlex.split(arguments))
    assert result.exit_code == 0
    assert expected in result.stdout


@pytest.mark.parametrize(("name", "operator"), [("query2box", None), ("betae", "complement"), ("perm", "union")])
def test_figure_operators_score_answers_above_other_drugs(script, name, operator):
    method = script["train_toy_method"](name, operator)
    drug_vectors = method.entity_vectors(torch.arange(script["DRUG_COUNT"]))
    for embedding, answer_mask in script["embed_queries"](method, operator).values():
        scores = method.compare(embedding[None], drug_vectors[None])[0, 0]
        assert scores[answer_mask].mean() > scores[~answer_mask].mean()
