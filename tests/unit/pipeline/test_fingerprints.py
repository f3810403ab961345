"""Tests which changes to code, settings and input files invalidate a job."""

import shutil

import pytest
from helpers.builders import QUICK_CONFIG, find_job, make_plan

from openworld.errors import OpenWorldError
from openworld.methods.registry import BUILT_IN
from openworld.pipeline import fingerprints, plan
from openworld.pipeline.fingerprints import collect_source_files, compute_code_fingerprint
from openworld.pipeline.runner import run_job
from openworld.utils.paths import PACKAGE_DIRECTORY


def list_package_sources(*roots):
    return {
        path.relative_to(PACKAGE_DIRECTORY).as_posix()
        for path in collect_source_files(*roots)
        if path.is_relative_to(PACKAGE_DIRECTORY)
    }


def get_new_job_titles(first, second):
    """Return the titles of the jobs in `second` that `first` lacks, without their data set and seed."""
    return {job.title.partition(" on ")[0] for job in second.list_required_jobs() if job.key not in first.jobs}


def test_source_files_exclude_other_methods():
    files = list_package_sources(PACKAGE_DIRECTORY / "stages/method.py", *BUILT_IN["perm"].sources)
    assert {"methods/perm/gaussians.py", "methods/settings.py", "training/trainer.py"} <= files
    excluded_prefixes = (
        "methods/betae",
        "methods/registry",
        "search/solver",
        "cli/",
        "reporting/",
        "config",
        "qa/",
        "pipeline/",
    )
    assert not [name for name in files if name.startswith(excluded_prefixes)]


def test_source_files_include_shipped_weights():
    weights = PACKAGE_DIRECTORY / "predictors/paths/weights.safetensors"
    plan = make_plan({"methods": ["instant", "qto"]})
    assert weights in collect_source_files(*find_job(plan, "pretrain paths").sources)
    assert weights not in collect_source_files(*find_job(plan, "train qto").sources)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("lazy from openworld.logic.tnorms import LOGICS", "logic/tnorms.py"),
        ("import openworld.logic.tnorms", "logic/tnorms.py"),
        ("lazy import os, openworld.logic.tnorms as norms", "logic/tnorms.py"),
        ("from openworld.logic import (\n    shapes,\n    tnorms,\n)", "logic/tnorms.py"),
        (
            "def late():\n    try:\n        pass\n    except OSError:\n        from openworld.utils import escaping",
            "utils/escaping.py",
        ),
        ("from openworld import sample_queries", "queries/samplers.py"),
        ("import openworld", "qa/factory.py"),
    ],
)
def test_source_files_follow_every_import_form(tmp_path, line, expected):
    (tmp_path / "plugin.py").write_text(line)
    assert expected in list_package_sources(tmp_path / "plugin.py")


def test_source_files_resolve_public_api_name_to_its_module(tmp_path):
    (tmp_path / "plugin.py").write_text("from openworld import OpenWorldError\n# import openworld.config.experiment")
    assert list_package_sources(tmp_path / "plugin.py") == {"errors.py"}


@pytest.mark.parametrize(
    "line", ["import helpers", "from .helpers import WIDTH", "from . import helpers", "from parts import WIDTH"]
)
def test_code_fingerprint_covers_plugin_imports_and_ignores_comments(tmp_path, line):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/__init__.py").write_text("from .deep import WIDTH")
    (tmp_path / "parts/deep.py").write_text("from ..helpers import WIDTH")
    (plugin := tmp_path / "plugin.py").write_text(line)

    def compute_fingerprint_with_helpers(text):
        (tmp_path / "helpers.py").write_text(text)
        return compute_code_fingerprint(plugin)

    baseline = compute_fingerprint_with_helpers("WIDTH = 8\ndef f():\n    return 1\n")
    assert (
        compute_fingerprint_with_helpers(
            '"""Sizes."""\n\nWIDTH = (8)  # enough\ndef f():\n    """One."""\n    return 1\n'
        )
        == baseline
    )
    assert compute_fingerprint_with_helpers("WIDTH = 16\ndef f():\n    return 1\n") != baseline


@pytest.mark.parametrize(
    ("name", "old", "new", "expected_reruns"),
    [
        ("errors.py", "import difflib", "import difflib  # for near misses", set()),
        ("methods/gqe/model.py", '"""', '"""Edited docstring. ', set()),
        ("methods/settings.py", "(self.margin + 2)", "(self.margin + 3)", {"train gqe", "evaluate gqe"}),
        # Only a lazy import reaches this one.
        ("predictors/embeddings/pretrained.py", "np.negative", "np.positive", {"pretrain complex", "evaluate complex"}),
        ("methods/betae/settings.py", "= 32", "= 33", set()),
        ("reporting/report.py", "autoescape=True", "autoescape=1", set()),
    ],
)
def test_source_edit_invalidates_only_dependent_jobs(tmp_path, monkeypatch, name, old, new, expected_reruns):
    package_copy = shutil.copytree(
        PACKAGE_DIRECTORY, tmp_path / "openworld", ignore=shutil.ignore_patterns("__pycache__")
    )
    for module in (fingerprints, plan):
        monkeypatch.setattr(module, "PACKAGE_DIRECTORY", package_copy)
    monkeypatch.setattr(
        fingerprints,
        "REGISTRIES",
        {package_copy / path.relative_to(PACKAGE_DIRECTORY) for path in fingerprints.REGISTRIES},
    )

    def relocate_paths(*roots):
        return [
            package_copy / path.relative_to(PACKAGE_DIRECTORY) if path.is_relative_to(PACKAGE_DIRECTORY) else path
            for path in roots
        ]

    monkeypatch.setattr(
        plan, "compute_code_fingerprint", lambda *roots: compute_code_fingerprint(*relocate_paths(*roots))
    )
    original_plan = make_plan({"methods": ["gqe"]})
    text = (package_copy / name).read_text()
    assert old in text
    (package_copy / name).write_text(text.replace(old, new, 1))
    actual_reruns = get_new_job_titles(original_plan, make_plan({"methods": ["gqe"]}))
    assert actual_reruns >= expected_reruns
    assert bool(actual_reruns) == bool(expected_reruns)
    assert not actual_reruns & {"read umls", "sample test queries"}


BASE = {"methods": ["popularity", "gqe", "qto"], "queries": {"shapes": ["1p", "2p"]}}
EVALUATIONS = {"evaluate popularity", "evaluate gqe", "evaluate qto"}


@pytest.mark.parametrize(
    ("change", "expected_reruns"),
    [
        ({"name": "second"}, set()),
        ({"device": "cpu"}, set()),
        ({"methods": ["qto", "mine"], "settings": {"mine": {"method": "gqe"}}}, set()),
        ({"settings": {"gqe": {"dim": 16}}}, {"train gqe", "evaluate gqe"}),
        ({"settings": {"qto": {"observed": "train+valid"}}}, {"evaluate qto"}),
        (
            {"queries": {"shapes": ["1p", "2p", "3p", "4i"]}},
            {"sample valid queries", "sample test queries", *EVALUATIONS},
        ),
        ({"queries": {"shapes": ["1p", "2p"], "test": 9}}, {"sample test queries", *EVALUATIONS}),
        (
            {"predictors": {"complex": {"epochs": 9}}},
            {"pretrain complex", "evaluate complex", "train qto", "evaluate qto"},
        ),
    ],
)
def test_config_change_invalidates_only_affected_jobs(change, expected_reruns):
    assert get_new_job_titles(make_plan(BASE), make_plan(BASE | change)) == expected_reruns


def test_added_seed_or_sweep_value_reuses_existing_jobs():
    sweep_config = BASE | {"settings": {"gqe": {"sweep": {"dim": [8, 16]}}}}
    original_plan = make_plan(sweep_config)
    assert all(
        "seed 1" in job.title
        for job in make_plan(sweep_config | {"seeds": [0, 1]}).list_required_jobs()
        if job.key not in original_plan.jobs
    )
    extended_plan = make_plan(BASE | {"settings": {"gqe": {"sweep": {"dim": [8, 16, 32]}}}})
    assert [
        job.title
        for job in extended_plan.list_required_jobs()
        if job.key not in original_plan.jobs and job.stage == "train"
    ] == ["train gqe on umls, seed 0, trial 3 of 3"]


@pytest.mark.slow
def test_input_file_is_fingerprinted_by_content_and_checked_by_run_job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for directory in ("a", "b"):
        (tmp_path / directory).mkdir()
        (tmp_path / directory / "edges.tsv").write_text("x\tr\ty\n")
    first, moved = (make_plan(QUICK_CONFIG | {"graphs": {name: {"triples": f"{name}/edges.tsv"}}}) for name in "ab")
    assert not get_new_job_titles(first, moved)
    (tmp_path / "a/edges.tsv").write_text("x\tr\tz\n")
    assert "read a" in get_new_job_titles(
        first, make_plan(QUICK_CONFIG | {"graphs": {"a": {"triples": "a/edges.tsv"}}})
    )
    with pytest.raises(OpenWorldError, match=r"edges\.tsv has changed"):
        run_job(find_job(first, "read").to_json(first.last_edit))
