"""Test the report of a study with a plugin, a sweep, variants and display names, in a Git repository."""

import base64
import contextlib
import copy
import json
import re
import shutil
import subprocess
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import pytest
import yaml
from helpers.builders import QUICK_CONFIG, make_drug_graph, run_jobs
from helpers.latex import compile_latex, find_layout_warnings, requires_latex
from matplotlib.text import Text

from openworld.artifacts.git_metadata import find_uncommitted_files, read_commits
from openworld.artifacts.loading import Results
from openworld.reporting import costs, provenance
from openworld.reporting.canvas import Canvas, apply_style
from openworld.reporting.presentation import Presentation
from openworld.reporting.report import write_report_files
from openworld.reporting.scores import Scores
from openworld.reporting.tuning_figures import render_tuning_figures
from openworld.reporting.tuning_tables import build_budget_table
from openworld.reporting.variants import build_variant_table

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="needs git")

PLUGIN = '''
from openworld.methods.base import Method

from . import study_helper


class Degree(Method):
    """Ranks entities by their ids."""

    name = "by-id"

    @classmethod
    def supports(cls, formula):
        return True

    def score_all(self, batch):
        return study_helper.torch.arange(self.context.entity_count).float().expand(len(batch.anchors), -1)
'''
CAVEAT = "told that no pair with a known edge has a further one"
CONFIG = {
    "graphs": {"mine": {"triples": "edges.tsv"}},
    "methods": ["gqe", "gqe-small", "qto", "by-id", "popularity"],
    "seeds": [0, 1],
    "refit": False,
    "plugins": ["plugin.py"],
    "report": {"labels": {"gqe": "GQE & co", "qto": "QTO", "complex": "ComplEx"}, "order": ["by-id", "gqe"]},
    "queries": QUICK_CONFIG["queries"] | {"train_shapes": ["1p", "2p"]},
    "predictors": QUICK_CONFIG["predictors"] | {"distmult": {"rank": 4, "epochs": 2, "n3": 0.01}},
    "settings": {
        "gqe": {"steps": 10, "dim": 16, "sweep": {"learning_rate": [0.001, 0.1], "pooling": ["mean", "min"]}},
        "gqe-small": {"method": "gqe", "steps": 10, "dim": 2},
        "qto": {"skip_linked_pairs": True},
    },
}


def run_git(*arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"]
    subprocess.run(["git", *identity, *arguments], capture_output=True, check=True)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Run the study with only the graph committed. Return its directory, and the Matplotlib figures by slug."""
    directory, figures, render = tmp_path_factory.mktemp("study"), {}, Canvas.render

    def record_and_render(canvas):
        figures[canvas.data.slug] = canvas.figure
        return render(canvas)

    with contextlib.chdir(directory), pytest.MonkeyPatch.context() as patch:
        Path("edges.tsv").write_text(make_drug_graph()[0])
        Path("notes.txt").write_text("first")
        run_git("init")
        run_git("add", ".")
        run_git("commit", "-m", "Add the graph")
        files = {"plugin.py": PLUGIN, "study_helper.py": "import torch", "study.yaml": yaml.safe_dump(CONFIG)}
        for name, text in (files | {"notes.txt": "edited", "unrelated.txt": ""}).items():
            Path(name).write_text(text)
        run_jobs(Path("study.yaml"))
        patch.setattr(Canvas, "render", record_and_render)
        write_report_files(Results.read("default"), Path("reports/default"))
    return directory, figures


@pytest.fixture
def results(study, monkeypatch):
    """Change to the study's directory, and return its results, which a test may modify."""
    monkeypatch.chdir(study[0])
    return Results.read("default")


def read_export(name):
    return pd.read_csv(next(Path("reports/default").glob(f"*/mine-{name}.csv")), index_col=0)


def read_stored(label, seed=0, name="settings"):
    return json.loads(Path(f"results/default/mine/{label}/seed{seed}/{name}.json").read_text())


def read_page():
    return Path("reports/default/index.html").read_text()


def test_display_names_and_order_apply_to_every_export_but_metrics_csv(results):
    tables = {path.stem: pd.read_csv(path, index_col=0) for path in Path("reports/default").glob("*/*.csv")}
    assert all({"gqe", "qto", "complex"}.isdisjoint(table.index) for table in tables.values())
    for name in ("overview", "positive-mrr", "positive-paired", "budgets", "accuracy", "speed", "single-edges"):
        assert list(tables[f"mine-{name}"].index[:2]) == ["by-id", "GQE & co"]
    assert tables["mine-single-edges"]["MRR"][2:].is_monotonic_decreasing
    assert r"GQE \& co &" in Path("reports/default/tables/mine-positive-mrr.tex").read_text()
    assert set(pd.read_csv("reports/default/metrics.csv").method) == set(CONFIG["methods"])


def test_combined_table_has_values_of_both_groups(results):
    combined = read_export("positive-negation-mrr")
    for name, shape in (("positive-mrr", "2p"), ("negation-mrr", "2in")):
        pd.testing.assert_series_equal(combined[shape].sort_index(), read_export(name)[shape].sort_index())


@pytest.mark.parametrize(("name", "metric"), [("positive-hits_at_3", "Hits@3"), ("positive-paired", "MRR")])
def test_every_format_names_metric(results, name, metric):
    for suffix in ("csv", "md", "tex"):
        lines = Path(f"reports/default/tables/mine-{name}.{suffix}").read_text().splitlines()
        assert any(metric in line for line in lines if not line.startswith("%"))


def test_top_describes_graph_queries_and_methods(results):
    page = read_page()
    summary = re.search(r'<p class="summary">(.*?)</p>', page)[1]
    counts = [
        len(pd.read_parquet(f"results/default/mine/{name}.parquet")) for name in ("graph/entities", "queries/test")
    ]
    assert all(text in summary for text in (f"{counts[0]} entities", f"{counts[1]} test queries", "2 training seeds"))
    lines = dict(re.findall(r'<li data-method="(.*?)">(.*?)</li>', page))
    assert lines.keys() == set(CONFIG["methods"])
    assert all(text in lines["by-id"] for text in (">plugin<", "Ranks entities by their ids.", "plugin.py"))


def test_card_states_caveat_and_marks_own_method(results, tmp_path):
    (dataset,) = results.datasets
    runs = [replace(run, model=run.model | {"method": "calibrated"}) for run in dataset.methods if run.label == "qto"]
    write_report_files(replace(results, datasets=[replace(dataset, methods=runs, predictors=[])]), tmp_path)
    cards = re.findall(r'<div class="card">(.*?)</div>', (tmp_path / "index.html").read_text(), re.S)
    assert len(cards) == 2
    assert all(card.count(CAVEAT) == 1 and ">ours<" in card for card in cards)


def test_costs_are_stored_times_on_both_clocks(results):
    table = read_export("costs")
    for clock, key in (("CPU", "cpu_seconds"), ("wall", "seconds")):
        times = [read_stored("gqe-small", seed)[key] for seed in (0, 1)]
        assert times[0] == read_stored("gqe-small", name="history")["history"][-1][key] > 0
        assert table[f"Training ({clock} s)"]["gqe-small"] == pytest.approx(sum(times) / 2, abs=1e-4)
        # The first seed has all the grid trials.
        assert table[f"Training ({clock} s)"]["QTO"] == pytest.approx(read_stored("qto")[key], abs=1e-4)
        total = table[f"Training ({clock} s)"]["QTO"] + read_export("predictors")[f"Training ({clock} s)"]["ComplEx"]
        assert read_export("overview")[f"Total training ({clock} s)"]["QTO"] == pytest.approx(total, abs=1e-3)
    rates = [read_stored("qto", seed, "metrics")["queries_per_cpu_second"] for seed in (0, 1)]
    assert table["Test queries per CPU second"]["QTO"] == pytest.approx(sum(rates) / 2, abs=1e-3)
    assert read_stored("qto")["cpu_seconds"] > 0


def test_missing_cpu_time_is_never_shown_as_zero(results):
    (dataset,) = results.datasets
    for run in dataset.predictors:
        del run.model["cpu_seconds"]
    runs = [run for run in dataset.methods if run.label == "qto"]
    assert costs.get_total_seconds(dataset, runs, costs.CPU_CLOCK) is None
    for run in dataset.methods:
        del run.model["cpu_seconds"]
    assert not any("CPU" in column for column in costs.build_cost_table(Scores(dataset)).columns)


def test_variant_table_lists_exactly_the_stored_differences(results):
    parent, variant = (read_stored(label)["settings"] for label in ("gqe", "gqe-small"))
    expected = {f"{key} = {variant[key]} (parent: {parent[key]})" for key in parent if parent[key] != variant[key]}
    assert "dim = 2 (parent: 16)" in expected
    assert set(read_export("variants")["Differences"]["gqe-small"].split("; ")) == expected
    means = read_export("positive-mrr")["mean of 2"]
    gap = read_export("positive-variants")["Gap"]["gqe-small"]
    assert gap == pytest.approx(means["gqe-small"] - means["GQE & co"], abs=1e-3)


def test_variant_without_parent_result_shows_its_overrides(results):
    (dataset,) = results.datasets
    scores = Scores(replace(dataset, methods=[run for run in dataset.methods if run.label != "gqe"]))
    ((label, cells),) = build_variant_table(scores, results.config).rows
    assert (label, "dim = 2" in cells[1].text) == ("gqe-small", True)


def test_budget_counts_trials_of_every_model(results):
    budgets = read_export("budgets")
    assert len(budgets) == len(CONFIG["methods"]) + len(CONFIG["predictors"])
    assert budgets["Sweep or search trials"][lambda counts: counts > 0].to_dict() == {"GQE & co": 4}
    assert budgets["Grid trials"][lambda counts: counts > 0].to_dict() == {"QTO": len(read_stored("qto")["tuning"])}
    seconds = sum(trial["seconds"] for trial in read_stored("gqe")["sweep"])
    assert budgets["Wall time (s)"]["GQE & co"] == pytest.approx(seconds, abs=1e-4)


def test_budget_names_ancestor_whose_tuned_value_variant_shares(results):
    scores = Scores(results.datasets[0])
    settings = scores.runs["gqe-small"][0].model["settings"]
    settings.update(learning_rate=0.5, pooling=read_stored("gqe")["settings"]["pooling"])
    config = {"settings": {"gqe-small": {"method": "not-run"}, "not-run": {"method": "gqe"}}}
    assert dict(build_budget_table(scores, config).rows)["gqe-small"][-1].text.endswith("gqe: pooling")


def test_sweep_figure_plots_validation_against_each_setting(study, results):
    trials = read_stored("gqe")["sweep"]
    plots = {axes.get_xscale(): axes.collections[0].get_offsets().tolist() for axes in study[1]["trials-gqe"].axes}
    assert plots == {
        "log": [[trial["settings"]["learning_rate"], 100 * trial["validation"]] for trial in trials],
        "linear": [[trial["settings"]["pooling"] == "min", 100 * trial["validation"]] for trial in trials],
    }


def test_search_takes_scales_from_its_space_and_sums_cpu_time(results, monkeypatch):
    (dataset,) = results.datasets
    dataset.methods[:] = [run for run in dataset.methods if run.label == "gqe"]
    space = {"margin": {"low": 1, "high": 3, "log": True}, "dim": {"low": 1, "high": 99}, "hidden": [None, 8]}
    trials = [
        {"settings": dict(zip(space, values, strict=True)), "validation": 0.1, "seconds": 9.0, "cpu_seconds": 2.0}
        for values in ((1.5, 1, None), (2.5, 90, 8))
    ]
    dataset.methods[0].model.update(search={"trials": 3, "space": space}, sweep=trials)
    scores = Scores(dataset, presentation=Presentation.from_results(results))
    cells = dict(build_budget_table(scores, results.config).rows)["gqe"]
    assert [cell.text for cell in cells][:4] == ["3", "0", "4.0", "18.0"]
    assert cells[4].text.startswith("search: margin, dim, hidden; 1 diverged")
    monkeypatch.setattr(Canvas, "render", lambda canvas: canvas.figure)
    (figure,) = render_tuning_figures(scores)
    assert [axes.get_xscale() for axes in figure.axes] == ["log", "linear", "linear"]
    assert [label.get_text() for label in figure.axes[2].get_xticklabels()] == ["null", "8"]


def test_curves_cover_all_seeds_in_each_methods_color(study, results):
    colors = dict(re.findall(r'<li data-method="(.*?)"><b style="--swatch:(.*?)"', read_page()))
    curves = {tuple(line.get_xdata()): line.get_color() for line in study[1]["curves-validation"].axes[0].lines}
    assert curves == {
        tuple(point["cpu_seconds"] for point in read_stored(label, seed, "history")["history"]): colors[label]
        for label in ("gqe", "gqe-small")
        for seed in (0, 1)
    }
    labels = [{"GQE & co": "gqe", "QTO": "qto"}.get(name, name) for name in read_export("accuracy").index]
    for slug in ("accuracy", "speed", "training-time"):
        points = study[1][slug].axes[0].collections[-1]
        assert [
            f"#{bytes(round(255 * channel) for channel in color[:3]).hex()}" for color in points.get_facecolor()
        ] == [colors[label] for label in labels]


def test_error_bars_are_exported_intervals(study, results):
    bars = study[1]["accuracy"].axes[0].collections[1].get_segments()
    expected = read_export("positive-mrr")[["mean of 2 (95% low)", "mean of 2 (95% high)"]]
    assert [bar[:, 0].tolist() for bar in bars] == expected.to_numpy().tolist()


def test_no_figure_clips_its_text(study):
    assert len(study[1]) == 9
    with apply_style():
        for slug, original in study[1].items():
            figure = copy.deepcopy(original)
            for text in figure.findobj(Text):
                text.get_fontproperties().set_file(None)  # the temporary font file no longer exists
            box, (width, height) = figure.get_tightbbox(), figure.get_size_inches()
            assert min(box.x0, box.y0, width - box.x1, height - box.y1) >= 0, slug


def test_relation_figure_shows_every_predictor(study, results):
    table = read_export("relations")
    for axes, direction in zip(study[1]["relations"].axes, ("tails", "heads"), strict=True):
        assert [points.get_offsets()[:, 0].tolist() for points in axes.collections[1:]] == [
            table[f"{name}, {direction}"].tolist() for name in ("ComplEx", "distmult")
        ]


def test_figure_svg_has_display_names(results):
    figures = [ElementTree.fromstring(base64.b64decode(data)) for data in re.findall(r'base64,([^"]+)', read_page())]
    assert {"GQE & co", "ComplEx"} <= {text for figure in figures for text in figure.itertext()}


@requires_latex
@pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs pdftotext")
def test_paper_has_no_overfull_box_and_states_caveat_once(results, tmp_path):
    report = Path("reports/default").resolve()
    pages = [
        rf"\input{{{report}/figures/mine-speed}}",
        rf"\begin{{table}}\input{{{report}/tables/mine-overview}}\caption{{Test MRR.}}\end{{table}}",
        *(rf"\input{{{path}}}" for path in report.glob("*/*.tex")),
    ]
    assert find_layout_warnings(compile_latex(pages, tmp_path, report / "figures")) == []
    text = subprocess.run(["pdftotext", "-raw", tmp_path / "paper.pdf", "-"], capture_output=True, check=True).stdout
    assert [" ".join(page.split()).count(CAVEAT) for page in text.decode().split("\f")[:2]] == [1, 1]


def test_provenance_lists_what_commit_lacks(results):
    (status,) = provenance.list_commits(results.datasets)
    checkout_changes = read_stored("gqe")["commits"].get("openworld", {}).get("changed_files", [])
    expected = {"study.yaml", "plugin.py", "study_helper.py", "notes.txt"}
    assert (set(status.uncommitted_files) - set(checkout_changes), status.is_verified) == (expected, True)
    assert "<code>study.yaml</code>" in read_page()
    assert "no uncommitted changes" not in read_page()


def test_provenance_does_not_vouch_for_unavailable_commit(results):
    for run in (*results.datasets[0].methods, *results.datasets[0].predictors):
        run.model["commits"] = {"project": {"id": "0" * 40, "changed": True}}
    (status,) = provenance.list_commits(results.datasets)
    assert (status.is_verified, status.has_unlisted_changes) == (False, True)


def test_uncommitted_files_are_found_from_subdirectory(tmp_path, monkeypatch):
    (directory := tmp_path / "repository/project").mkdir(parents=True)
    monkeypatch.chdir(directory)
    paths = [Path(name) for name in ("a ü.yaml", "../above", "modified", "ignored", "staged", "../../outside")]
    for path in paths:
        path.write_text("first")
    run_git("init", "..")
    Path(".gitignore").write_text("ignored")
    run_git("add", *paths[:3])
    run_git("commit", "-m", "Add files")
    assert read_commits()["project"]["changed"] is False
    paths[2].write_text("second")
    run_git("add", "staged")
    assert read_commits()["project"]["changed_files"] == ["project/modified", "project/staged"]
    assert find_uncommitted_files(paths, read_commits()) == ["modified", "ignored", "staged", str(tmp_path / "outside")]


def test_other_library_versions_are_reported(results, tmp_path):
    assert "version-differences" not in read_page()
    (dataset,) = results.datasets
    dataset.methods.clear()
    dataset.predictors[0].model["versions"] |= {"torch": "1.2.3", "not-installed": "4"}
    write_report_files(results, tmp_path)
    alert = re.search(r'id="version-differences">(.*?)</p>', (tmp_path / "index.html").read_text(), re.S)[1]
    assert all(text in alert for text in ("torch 1.2.3", version("torch"), "not-installed 4"))
    assert "numpy" not in alert
