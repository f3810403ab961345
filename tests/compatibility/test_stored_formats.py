"""Open the results that releases 0.3.0, 0.4.0 and 0.5.0 wrote, in format versions 2, 3 and 4.

Each archive holds one run on the generated drug graph, with its config in old.yaml. From version 3, answers.json holds
the 20 highest scores that each method gave for `QUERY` in that release.
"""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import yaml
from helpers.builders import CPU, invoke_cli, run_jobs

import openworld
from openworld.artifacts.models import find_models
from openworld.artifacts.records import read_model_record
from openworld.errors import OpenWorldError
from openworld.graph.knowledge_graph import KnowledgeGraph
from openworld.logic.shapes import SHAPE_GROUPS
from openworld.queries.query_set import EvaluationQueries
from openworld.stages.method import load_method
from openworld.utils.serialization import read_json

DATASET_DIRECTORY = Path("results/old/clinic")
QUERY = "?y : CtD(?y, hypertension)"
TRAINED_METHODS = ["gqe", "gqe-l1", "query2box", "betae", "query2particles", "fuzzqe", "perm", "lmpnn"]
METHODS_BY_VERSION = {
    2: ["traversal", "popularity", *TRAINED_METHODS, "cqd-co", "cqd-beam", "qto", "fit", "calibrated"],
    3: ["gqe", "qto", "calibrated", "instant"],
    4: ["gqe", "betae", "gnn-qe", "qto", "calibrated", "instant"],
}

pytestmark = pytest.mark.usefixtures("working_directory")


def extract_results(format_version):
    shutil.unpack_archive(Path(__file__).with_name(f"format-{format_version}.tar.xz"))


def read_stored_config():
    return yaml.safe_load(Path("old.yaml").read_text())


def read_stored_metrics(label):
    return json.loads((DATASET_DIRECTORY / label / "seed0/metrics.json").read_text())


def evaluate_stored_method(label):
    graph = KnowledgeGraph.load(DATASET_DIRECTORY / "graph")
    method, _ = load_method(DATASET_DIRECTORY / label / "seed0", graph, CPU)
    return openworld.evaluate(method, graph, EvaluationQueries.load(DATASET_DIRECTORY / "queries/test.parquet"))


def assert_scores_match_release(session, label):
    expected_scores = json.loads(Path("answers.json").read_text())[label]
    # The releases also ranked entities whose type the relation never has.
    assert session.ask(QUERY, top=20, ignore_types=True).score.tolist() == pytest.approx(expected_scores, rel=1e-4)


def assert_report_keeps_stored_metrics():
    expected = pd.read_csv("reports/old/metrics.csv")
    Path("reports/old/metrics.csv").unlink()
    # Any result that is missing or stale would add a line.
    assert invoke_cli("report") == "reports/old/index.html\n"
    assert len(expected.merge(pd.read_csv("reports/old/metrics.csv"))) == len(expected) > 0


@pytest.mark.parametrize("label", METHODS_BY_VERSION[2])
def test_format_2_method_reproduces_metrics_of_positive_queries(label):
    extract_results(2)
    stored, actual = read_stored_metrics(label), evaluate_stored_method(label)
    assert stored["format_version"] == 2
    for shape in SHAPE_GROUPS["avg_p"]:
        expected = stored["test"][shape]
        assert actual.loc[shape, list(expected)].to_dict() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("format_version", "label"), [(version, label) for version in (3, 4) for label in METHODS_BY_VERSION[version]]
)
def test_stored_method_reproduces_metrics_and_scores(format_version, label):
    extract_results(format_version)
    stored, actual = read_stored_metrics(label), evaluate_stored_method(label)
    assert stored["format_version"] == format_version
    for shape, expected in stored["test"].items():
        assert actual.loc[shape, list(expected)].to_dict() == pytest.approx(expected, abs=1e-6)
    assert_scores_match_release(openworld.load(method=label), label)


@pytest.mark.slow
def test_format_4_results_are_reported_exported_and_queried():
    extract_results(4)
    assert_report_keeps_stored_metrics()
    invoke_cli("export", DATASET_DIRECTORY, "copy")
    shutil.rmtree("results")
    for label in METHODS_BY_VERSION[4]:
        assert_scores_match_release(openworld.load("copy", method=label), label)
    assert len(openworld.load("copy", method="calibrated").ask(QUERY, explain=True)) == 10


@pytest.mark.slow
def test_format_2_results_are_reported_exported_and_queried():
    extract_results(2)
    assert_report_keeps_stored_metrics()
    caveats = pd.read_csv("reports/old/caveats.csv").query("method == 'calibrated'").caveat
    assert caveats.str.contains("validation").any()
    assert all(caveat in Path("reports/old/index.html").read_text() for caveat in caveats)
    answers = openworld.load().ask(QUERY, explain=True)
    invoke_cli("export", DATASET_DIRECTORY, "copy")
    assert openworld.load("copy").ask(QUERY).score.tolist() == answers.score.tolist()
    assert len(answers) == 10


def test_format_2_methods_and_seeds_missing_from_config_are_ignored():
    extract_results(2)
    shutil.copytree(DATASET_DIRECTORY / "gqe/seed0", DATASET_DIRECTORY / "gqe/seed1")
    record = json.loads((path := Path("results/old/experiment.json")).read_text())
    record["config"] |= {"methods": ["gqe"], "seeds": [1]}
    path.write_text(json.dumps(record))
    assert [model.directory for model in find_models(None)[1]] == [DATASET_DIRECTORY / "gqe/seed1"]


def test_format_2_results_are_backed_up_by_first_run_after_upgrade(caplog):
    extract_results(2)
    expected_scores = openworld.load().ask(QUERY).score.tolist()
    expected_files = {
        path.relative_to(DATASET_DIRECTORY): path.read_bytes()
        for path in DATASET_DIRECTORY.rglob("*")
        if path.is_file()
    }
    with pytest.raises(OpenWorldError, match="learning_rate"):
        run_jobs(read_stored_config() | {"predictors": {"complex": {"learning_rate": 1e30, "epochs": 5}}})
    assert openworld.load().ask(QUERY).score.tolist() == expected_scores
    run_jobs(read_stored_config() | {"methods": ["popularity"]})
    assert not (DATASET_DIRECTORY / "calibrated").exists()
    (backup_directory,) = Path("results/.store/earlier").iterdir()
    assert str(backup_directory) in caplog.text
    assert {name: (backup_directory / "clinic" / name).read_bytes() for name in expected_files} == expected_files
    assert (backup_directory / "report/metrics.csv").exists()
    assert openworld.load(backup_directory).ask(QUERY).score.tolist() == expected_scores
    assert str(backup_directory) in invoke_cli("prune")


def test_training_with_format_2_settings_reproduces_stored_curves():
    """The tolerances allow for another CPU's rounding. On the CPU that wrote the archive, the curves are equal."""
    extract_results(2)
    settings = {label: read_model_record(DATASET_DIRECTORY / label / "seed0")["settings"] for label in TRAINED_METHODS}
    expected_curves = {
        label: read_json(DATASET_DIRECTORY / label / "seed0/history.json")["history"]
        for label in [*TRAINED_METHODS, "predictors/complex"]
    }
    run_jobs(read_stored_config() | {"name": "new", "methods": TRAINED_METHODS, "settings": settings}, evaluate=False)
    for label, expected in expected_curves.items():
        actual = read_json(Path("results/new/clinic", label, "seed0/history.json"))["history"]
        for key, tolerance in (("loss", {"rel": 1e-3}), ("validation", {"abs": 0.01})):
            expected_values = [point[key] for point in expected]
            assert [point[key] for point in actual] == pytest.approx(expected_values, **tolerance), label


def test_format_1_raises_error_with_supported_versions():
    extract_results(2)
    path = DATASET_DIRECTORY / "gqe/seed0/settings.json"
    path.write_text(path.read_text().replace('"format_version": 2', '"format_version": 1'))
    with pytest.raises(OpenWorldError, match=r"version 1\b.*\b2\b.*\b4\b"):
        openworld.load(method="gqe")


def test_users_files_among_format_2_results_stay_after_run_and_prune():
    extract_results(2)
    paths = [DATASET_DIRECTORY / name for name in ("notes.txt", "gqe/seed0/plot.png", "logs/mine.log")]
    for path in paths:
        path.write_text("mine")
    run_jobs(read_stored_config() | {"methods": ["popularity"]})
    invoke_cli("prune", "--yes")
    assert [path.read_text() for path in paths] == ["mine"] * 3
    assert [path.name for path in (DATASET_DIRECTORY / "gqe").rglob("*.*")] == ["plot.png"]
