"""These tests cover stored subqueries and the examples in the reference page on methods."""

import re
from pathlib import Path

import pytest
import torch
import yaml
from helpers.builders import ROOT, make_single_query_batch
from helpers.methods import build_test_method

from openworld.config.experiment import parse_experiment
from openworld.errors import OpenWorldError
from openworld.methods.subqueries import SubqueryStore

assert_close = torch.testing.assert_close


@torch.no_grad()
def test_stored_subquery_scores_match_inline_scores(tmp_path, monkeypatch):
    perm = build_test_method("perm")
    larger = make_single_query_batch(
        "?y : r1(a1, ?y) & r2(?x, ?y) & (r3(a2, ?x) | r4(a3, ?x))", [5, 3, 7], [0, 2, 1, 4]
    )
    inline = perm.score(larger)
    store = SubqueryStore(perm)
    store.add(make_single_query_batch("2u", [3, 7], [1, 4]))
    store.save(tmp_path / "stored")
    reloaded = SubqueryStore(perm)
    reloaded.load(tmp_path / "stored")
    with pytest.raises(OpenWorldError, match=r"stored.*fingerprint"):
        SubqueryStore(build_test_method("perm", seed=1)).load(tmp_path / "stored")
    monkeypatch.setattr(perm, "union", lambda *operands: pytest.fail("the union was computed again"))
    assert_close(reloaded.score(larger), inline)


def read_doc_blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs/reference/methods.md").read_text(), re.S)


@pytest.mark.parametrize("name", ["perm", "betae"])
@torch.no_grad()
def test_documented_subquery_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"method": (method := build_test_method(name))}
    exec(*read_doc_blocks("python"), namespace)
    assert_close(namespace["scores"], method.score(namespace["larger_batch"]))
    assert Path("subqueries.safetensors").exists()


def test_documented_configs_parse():
    configs = list(map(yaml.safe_load, read_doc_blocks("yaml")))
    assert configs
    for config in configs:
        assert list(parse_experiment(config).methods) == config["methods"]
