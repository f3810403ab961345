"""`bundle`, `verify` and `compare`, and the guide that describes them."""

import csv
import hashlib
import io
import json
import re
import shutil
import tarfile
from contextlib import chdir
from pathlib import Path

import pytest
import yaml
from helpers.builders import QUICK_CALIBRATED, ROOT, invoke_cli, run_cli_subprocess, run_jobs
from helpers.projects import TINY_CONFIG, copy_project, run_workflow, write_project
from helpers.snippets import parse_snippets, run_doc_snippets

from openworld.errors import OpenWorldError
from openworld.utils.serialization import read_json

pytestmark = pytest.mark.usefixtures("working_directory")

PLUGIN = """
import torch
from openworld.methods.base import Method
from parts.scale import SCALE

class ById(Method):
    name = "by-id"

    @classmethod
    def supports(cls, formula):
        return True

    def score_all(self, batch):
        return SCALE * torch.arange(self.context.entity_count).float().expand(len(batch), -1)
"""
CHANGES = {
    "plugins": ["code/by_id.py"],
    "methods": ["by-id", "qto", "gqe", "narrow", "calibrated"],
    "seeds": [0, 1],
    "queries": TINY_CONFIG["queries"] | {"shapes": ["1p", "2in"], "tune_shapes": ["2p", "2in"]},
    "predictors": {"complex": {"rank": 8, "epochs": 3}},
    "settings": {
        "gqe": {"steps": 10, "sweep": {"learning_rate": [0.0001, 0.05]}},
        "narrow": {"method": "gqe", "dim": 4},
        "calibrated": QUICK_CALIBRATED | {"tune": True, "paths": None},
    },
}
METRICS = "results/mine/by-id/seed0/metrics.json"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    directory = write_project(tmp_path_factory.mktemp("bundled"), **CHANGES)
    (directory / "code/parts").mkdir(parents=True)
    for name, text in (("by_id.py", PLUGIN), ("parts/__init__.py", ""), ("parts/scale.py", "SCALE = 1\n")):
        (directory / "code" / name).write_text(text)
    with chdir(directory):
        run_jobs(Path("config.yaml"))
        invoke_cli("bundle", "--output", "mine.tar.gz")
    return directory


def read_members(path):
    with tarfile.open(path) as archive:
        return {member.name.removeprefix("bundle/"): archive.extractfile(member).read() for member in archive}


def write_modified_bundle(project, modify, *, update_digests=True):
    """Write modified.tar.gz after `modify` has changed the members, as someone would who also repairs the digests."""
    members = read_members(project / "mine.tar.gz")
    modify(members)
    if update_digests:
        manifest = json.loads(members["bundle.json"])
        manifest["files"] = {name: hashlib.sha256(members[name]).hexdigest() for name in manifest["files"]}
        members["bundle.json"] = json.dumps(manifest).encode()
    with tarfile.open("modified.tar.gz", "w:gz") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(f"bundle/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return "modified.tar.gz"


def raise_figure(members, amount=0.001):
    """Raise one figure in the results and in the report."""
    metrics = json.loads(members[METRICS])
    old_value = metrics["test"]["1p"]["mrr"]
    metrics["test"]["1p"]["mrr"] += amount
    members[METRICS] = json.dumps(metrics).encode()
    old_row, new_row = (f"by-id,0,1p,mrr,{value!r}".encode() for value in (old_value, old_value + amount))
    members["report/metrics.csv"] = members["report/metrics.csv"].replace(old_row, new_row)


def change_plugin(members):
    (name,) = (name for name in members if name.endswith("scale.py"))
    members[name] = b"SCALE = 2\n"  # which ranks alike


def verify_plugin_method(path):
    return run_cli_subprocess("verify", path, "--method", "by-id", "--seed", "0")


def test_bundle_has_inputs_and_pinned_winners_but_no_weights(project):
    members = read_members(project / "mine.tar.gz")
    input_names = {name.split("/", 2)[2] for name in members if name.startswith("inputs/")}
    assert input_names == {"edges.tsv", "nodes.tsv", "code/by_id.py", "code/parts/__init__.py", "code/parts/scale.py"}
    assert not [name for name in members if name.endswith(".safetensors")]
    config = yaml.safe_load(members["configs/mine.yaml"])
    for label in ("gqe", "qto", "narrow"):
        stored = read_json(project / "results/default/mine" / label / "seed1/settings.json")["settings"]
        assert stored.items() <= config["settings"][label].items()
    assert {"torch", "snakemake", "python"} <= json.loads(members["bundle.json"])["libraries"].keys()


def test_whole_bundle_verifies_with_equal_figures(project):
    status, output = run_cli_subprocess("verify", project / "mine.tar.gz")
    assert status == 0, output
    rows = re.findall(r"^(\S+) +(\d) +(\S+) .* (\w+)$", output, re.M)
    assert {(label, seed, outcome) for label, seed, _, outcome in rows} == {
        (label, seed, "equal") for label in (*CHANGES["methods"], "complex") for seed in "01"
    }
    assert output.index("parts/scale.py") < output.index("equal")
    assert not Path("results").exists()


@pytest.mark.parametrize("modify", [raise_figure, change_plugin])
def test_changed_figure_or_plugin_fails_with_and_without_repaired_digests(project, modify):
    with pytest.raises(OpenWorldError, match="has been changed"):
        invoke_cli("verify", write_modified_bundle(project, modify, update_digests=False))
    status, output = verify_plugin_method(write_modified_bundle(project, modify))
    assert status == 1
    assert ("DIFFERS" if modify is raise_figure else "other plugin code") in output


@pytest.mark.parametrize(("amount", "expected_status"), [(0.001, 0), (0.6, 1)])
def test_other_environment_is_named_and_judged_by_tolerance(project, amount, expected_status):
    def modify(members):
        raise_figure(members, amount)
        record = json.loads(members[name := METRICS.replace("metrics", "settings")])
        members[name] = json.dumps(record | {"versions": record["versions"] | {"torch": "1.0"}}).encode()

    status, output = verify_plugin_method(write_modified_bundle(project, modify))
    assert status == expected_status, output
    assert "torch: 1.0 in the bundle" in output


@pytest.mark.parametrize("name", ["bundle/../../escaped", "/escaped", "bundle/link"])
def test_member_outside_bundle_or_link_is_refused(tmp_path, monkeypatch, name):
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "temporary"))
    member = tarfile.TarInfo(name if name[0] != "/" else f"{tmp_path}{name}")
    if name.endswith("link"):
        member.type, member.linkname = tarfile.SYMTYPE, str(tmp_path)
    with tarfile.open("bad.tar.gz", "w:gz") as archive:
        archive.addfile(member)
    with pytest.raises(OpenWorldError, match="not a regular file"):
        invoke_cli("verify", "bad.tar.gz")
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["bad.tar.gz", "temporary"]


def test_invalid_bundle_or_selection_raises_error(project):
    Path("cut.tar.gz").write_bytes((project / "mine.tar.gz").read_bytes()[:5000])
    Path("text.tar.gz").write_text("text")
    for arguments, pattern in (
        (["cut.tar.gz"], "cut.tar.gz"),
        (["text.tar.gz"], "text.tar.gz"),
        (["absent.tar.gz"], "absent.tar.gz"),
        ([project / "mine.tar.gz", "--method", "qot"], "'qot'"),
        ([project / "mine.tar.gz", "--seed", "5"], "seed 5"),
    ):
        with pytest.raises(OpenWorldError, match=pattern):
            invoke_cli("verify", *arguments)


@pytest.mark.parametrize("name", ["code/parts/scale.py", "edges.tsv"])
def test_results_of_other_inputs_are_not_bundled(project, name):
    with chdir(copy_project(project, Path("copy"))):
        Path(name).write_text(Path(name).read_text().replace("1", "3"))
        with pytest.raises(OpenWorldError, match="have changed"):
            invoke_cli("bundle", "--output", "stale.tar.gz")


def test_compare_pairs_only_equal_queries_and_names_changes(project):
    with chdir(copy_project(project, Path("copy"))):
        config = TINY_CONFIG | {"seeds": [0, 1], "methods": ["gqe"], "settings": {"gqe": {"steps": 30}}}
        run_jobs(config | {"name": "same"})
        run_jobs(config | {"name": "resplit", "split": {"seed": 1}})
        output = invoke_cli("compare", "mine.tar.gz", "results/same", "--output", "same.csv")
        assert re.search(r"^settings\.gqe\.steps +10 +30$", output, re.M)
        assert re.search(
            r"^graph +\w+ +\w+$", invoke_cli("compare", "default", "resplit", "--output", "other.csv"), re.M
        )
        (paired,), (unpaired,) = (
            list(csv.DictReader(Path(name).read_text().splitlines())) for name in ("same.csv", "other.csv")
        )
        expected = [
            sum(
                read_json(path)["test"]["1p"]["mrr"] for path in Path(f"results/{name}/mine/gqe").glob("*/metrics.json")
            )
            / 2
            for name in ("default", "same")
        ]
    assert [float(paired[key]) for key in ("mrr_a", "mrr_b")] == pytest.approx(expected, abs=1e-6)
    assert float(paired["interval_low"]) < float(paired["difference"]) < float(paired["interval_high"])
    assert unpaired["interval_low"] == ""


def test_guide_commands_run():
    result = run_doc_snippets(
        parse_snippets((ROOT / "docs/guides/reruns.md").read_text()),
        config_path="config.yaml",
        run_workflow=lambda arguments: run_workflow(Path.cwd(), "--until", "publish", *arguments),
    )
    assert "replaced by a recomputation" in result.stdout
    assert "Verified" in result.stdout
    assert re.search(r"^settings\.gqe\.steps +20 +40$", result.stdout, re.M)
    differences = {
        row["method"]: float(row["difference"])
        for row in csv.DictReader(Path("differences.csv").read_text().splitlines())
    }
    assert differences["popularity"] == 0 != differences["gqe"]
    shutil.rmtree("results")
    assert "no difference" in invoke_cli("compare", "experiment.tar.gz", "experiment.tar.gz")
