"""Searches and inheriting variants, and the guide that describes them."""

import os
import shutil
import signal
from pathlib import Path

import pytest
import yaml
from helpers.builders import QUICK_CONFIG, ROOT, run_jobs
from helpers.projects import (
    DATASET,
    TINY_CONFIG,
    read_result_ids,
    run_workflow,
    start_workflow,
    wait_until,
    write_project,
)
from helpers.snippets import parse_snippets, run_doc_snippets

from openworld.utils.mappings import deep_merge
from openworld.utils.serialization import read_json

pytestmark = pytest.mark.usefixtures("working_directory")

SEARCH = {"trials": 10, "space": {"learning_rate": {"low": 0.0001, "high": 0.1, "log": True}, "dim": [4, 8]}}
PUBLISH = "--until", "publish"


def read_record(label, seed=0, directory=Path()):
    return read_json(directory / DATASET / label / f"seed{seed}/settings.json")


def run_in_process(**changes):
    write_project(Path(), **changes)
    return run_jobs(TINY_CONFIG | changes)


def test_same_seed_gives_same_trials_on_one_core_on_two_and_after_kill(tmp_path):
    changes = {"methods": ["gqe"], "settings": {"gqe": {"steps": 10, "search": SEARCH}}}
    single, double = (write_project(tmp_path / name, **changes) for name in ("single", "double"))
    run_workflow(single, *PUBLISH, "--cores", "1")
    with start_workflow(double, *PUBLISH, "--cores", "2") as process:
        wait_until(lambda: len(list(double.glob("results/.store/train/*/finished.json"))) >= 5 or process.poll())
        os.killpg(process.pid, signal.SIGKILL)
    finished = read_result_ids(double)
    run_workflow(double, *PUBLISH, "--cores", "2")
    assert finished.items() < read_result_ids(double).items()
    expected, actual = (
        [(trial["settings"], trial["validation"]) for trial in read_record("gqe", directory=directory)["sweep"]]
        for directory in (single, double)
    )
    assert len(expected) == SEARCH["trials"]
    assert actual == expected
    logs = single / DATASET / "logs"
    assert len(list(logs.glob("train-gqe-seed0-trial*.log"))) == SEARCH["trials"]
    assert (logs / "train-gqe-seed0.log").read_text().count("validation") == SEARCH["trials"]
    seconds = {path.stem: float(path.read_text().split()[3]) for path in logs.glob("train-gqe-seed0*.tsv")}
    assert seconds.pop("train-gqe-seed0") >= sum(seconds.values()) - 0.01 > 0


def test_larger_budget_reuses_trials_and_diverged_trial_is_skipped():
    search = {"trials": 2, "round_size": 2, "space": {"learning_rate": [0.01, 1e30, 0.02]}}
    run_in_process(methods=["gqe"], settings={"gqe": {"steps": 10, "search": search}})
    before = read_result_ids(Path())
    run_in_process(methods=["gqe"], settings={"gqe": {"steps": 10, "search": search | {"trials": 3}}})
    assert sum(job.startswith("train/") for job in read_result_ids(Path()).keys() - before.keys()) == 1
    assert sorted(trial["settings"]["learning_rate"] for trial in read_record("gqe")["sweep"]) == [0.01, 0.02]


def test_predictor_takes_search():
    search = {"trials": 3, "space": {"rank": {"low": 2, "high": 9}}}
    run_in_process(methods=["popularity"], predictors={"complex": {"epochs": 2, "search": search}})
    ranks = [trial["settings"]["rank"] for trial in read_record("predictors/complex")["sweep"]]
    assert len(set(ranks)) == 3
    assert set(ranks) <= set(range(2, 10))


def test_variant_inherits_given_settings_and_winner_of_parent_that_is_not_listed():
    settings = {
        "gqe": {"steps": 20, "dim": 8, "sweep": {"learning_rate": [1e-6, 0.05]}},
        "narrow": {"method": "gqe", "dim": 4},
        "short": {"method": "narrow", "steps": 5},
        "slow": {"method": "gqe", "learning_rate": 0.002},
        "plain": {"method": "gqe", "inherit": False, "steps": 3},
    }
    run_in_process(methods=["narrow", "short", "slow", "plain"], seeds=[0, 1], settings=settings)
    for seed in (0, 1):
        actual = {
            label: [read_record(label, seed)["settings"][key] for key in ("steps", "dim", "learning_rate")]
            for label in list(settings)[1:]
        }
        assert actual == {
            "narrow": [20, 4, 0.05],
            "short": [5, 4, 0.05],
            "slow": [20, 8, 0.002],
            "plain": [3, 64, 0.01],
        }


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_guide_leads_from_plugin_to_compiled_table():
    def run_shortened(arguments):
        config = yaml.safe_load(Path("paper.yaml").read_text())
        short = {"steps": 10, "search": {"trials": 2}}
        shortened = {"settings": {"gqe": short, "sequence-encoder": short}} | deep_merge(
            QUICK_CONFIG, {"queries": config["queries"]}
        )
        Path("short.yaml").write_text(yaml.safe_dump(shortened))
        run_workflow(Path.cwd(), "reports/paper/tables/umls-positive-mrr.tex", *arguments, "short.yaml")

    shutil.copy(ROOT / "docs/examples/sequence_encoder.py", ".")
    snippets = parse_snippets((ROOT / "docs/guides/tuning.md").read_text())
    Path("paper.tex").write_text(next(snippet.text for snippet in snippets if snippet.language == "latex"))
    run_doc_snippets(snippets, config_path="paper.yaml", run_workflow=run_shortened)
    assert Path("paper.pdf").exists()
    assert "Overfull" not in Path("paper.log").read_text()
    assert "Encoder without smoothing" in Path("reports/paper/tables/umls-positive-mrr.tex").read_text()
    parent, variant = (
        read_json(Path("results/paper/umls", label, "seed2/settings.json"))["settings"]
        for label in ("sequence-encoder", "encoder-unsmoothed")
    )
    assert variant == parent | {"label_smoothing": 0}
