"""Builds the tables of each model's settings, its tuning budget and its trials."""

from openworld.artifacts.caveats import get_method_caveats, get_predictor_caveats
from openworld.artifacts.loading import Dataset, Run, group_by_label
from openworld.reporting.costs import (
    build_time_cell,
    find_tuning_run,
    get_clock_note,
    get_training_seconds,
    list_clocks,
)
from openworld.reporting.scores import Scores
from openworld.reporting.settings_text import format_settings
from openworld.reporting.tables import NOT_APPLICABLE, Cell, Row, Table
from openworld.reporting.variants import get_parents
from openworld.utils.serialization import Record


def list_models(dataset: Dataset) -> list[tuple[str, list[Run]]]:
    """Return the label and runs of each link predictor of `dataset`, and then of each method."""
    return [*group_by_label(dataset.predictors).items(), *group_by_label(dataset.methods).items()]


def collect_caveats(dataset: Dataset) -> dict[str, list[str]]:
    """Return the caveats of the methods and link predictors of `dataset`, by label."""
    methods = get_method_caveats(dataset)
    return methods | {
        label: caveats for label, caveats in get_predictor_caveats(dataset).items() if label not in methods
    }


def list_grid_trials(run: Run) -> list[tuple[Record, float]]:
    """Return the settings and validation MRR of each grid trial of `run`. Format version 2 tuned one key at a time."""
    return [
        (trial.get("settings") or {trial["key"]: trial["value"]}, trial["mrr"]) for trial in run.model.get("tuning", ())
    ]


def list_tuned_keys(runs: list[Run]) -> list[str]:
    """Return the keys that a sweep, a search or the grid of `runs` varied."""
    if not (run := find_tuning_run(runs)):
        return []
    trials = [
        run.model.get("search", {}).get("space", {}),
        *(trial["settings"] for trial in run.model["sweep"]),
        *(settings for settings, _ in list_grid_trials(run)),
    ]
    return list(dict.fromkeys(key for settings in trials for key in settings))


def _build_model_table(
    scores: Scores, slug: str, title: str, columns: list[str], rows: list[Row], notes: tuple[str, ...] = ()
) -> Table:
    table = Table(slug, title, ["Model", *columns], rows, caveats=collect_caveats(scores.dataset), notes=notes)
    return scores.presentation.apply(table)


def build_settings_table(scores: Scores) -> Table:
    """Build the table of the settings of each model in `scores`."""
    rows = []
    for label, runs in list_models(scores.dataset):
        settings, tuned_keys = runs[0].model["settings"], list_tuned_keys(runs)
        parts = (
            {key: value for key, value in settings.items() if (key in tuned_keys) == is_tuned}
            for is_tuned in (True, False)
        )
        rows.append((label, [Cell(format_settings(part)) for part in parts]))
    columns = ["Chosen on validation data", "Other settings"]
    return _build_model_table(scores, "settings", "Each model’s settings", columns, rows)


def _count_trials(run: Run) -> int:
    """Return the number of trials in the sweep or search of `run`, including those that diverged and have no record."""
    return int(run.model.get("search", {}).get("trials", len(run.model["sweep"])))


def _describe_tuning(scores: Scores, runs: list[Run], parents: dict[str, str]) -> str:
    """Return how the settings of `runs` were selected, and the tuned values shared with ancestors in `parents`."""
    sentences, tuned_keys = [], list_tuned_keys(runs)
    if run := find_tuning_run(runs):
        kinds = ["search"] if run.model.get("search") else ["sweep"] if run.model["sweep"] else []
        kinds += ["grid"] if run.model.get("tuning") else []
        sentences.append(f"{' and '.join(kinds)}: {', '.join(tuned_keys)}")
        if run.model.get("search") and (diverged_count := _count_trials(run) - max(1, len(run.model["sweep"]))):
            sentences.append(f"{diverged_count} diverged, and their time is not counted")
    label, settings = runs[0].label, runs[0].model["settings"]
    while label in parents:
        ancestor_runs = scores.runs.get(label := parents[label], [])
        keys = (key for key in list_tuned_keys(ancestor_runs) if key not in tuned_keys)
        if shared_keys := [key for key in keys if settings.get(key) == ancestor_runs[0].model["settings"].get(key)]:
            sentences.append(f"the same as tuned for {scores.presentation.get_name(label)}: {', '.join(shared_keys)}")
            tuned_keys += shared_keys
    return "; ".join(sentences) or "none"


def build_budget_table(scores: Scores, config: Record) -> Table:
    """Build the table of the trials and the time that each model in `scores` was given under `config`."""
    clocks, parents, rows = list_clocks(scores.dataset), get_parents(config), []
    for label, runs in list_models(scores.dataset):
        run = find_tuning_run(runs)
        counts = (_count_trials(run), len(run.model.get("tuning", ()))) if run else (0, 0)
        cells = [
            *map(Cell.from_number, counts),
            *(build_time_cell(get_training_seconds(runs, clock) if run else None) for clock in clocks),
            Cell(_describe_tuning(scores, runs, parents)),
        ]
        rows.append((label, [NOT_APPLICABLE] * len(cells) if runs[0].is_external else cells))
    columns = [
        "Sweep or search trials",
        "Grid trials",
        *(clock.time_heading for clock in clocks),
        "Tuned settings",
    ]
    notes = ("The work that went into a method’s default settings is not counted.", get_clock_note(scores.dataset))
    return _build_model_table(scores, "budgets", "Tuning budget in this experiment", columns, rows, notes)


def build_sweep_table(scores: Scores) -> Table:
    """Build the table of the trials of each sweep and search in `scores`."""
    clocks, rows = list_clocks(scores.dataset), []
    for label, runs in list_models(scores.dataset):
        for trial in (trial for run in runs for trial in run.model["sweep"]):
            selected_seeds = [
                f"seed {run.seed}" for run in runs if trial["settings"].items() <= run.model["settings"].items()
            ]
            cells = [
                Cell(format_settings(trial["settings"])),
                Cell.from_fraction(trial["validation"]),
                Cell(", ".join(selected_seeds)),
                *(build_time_cell(trial.get(clock.seconds_key)) for clock in clocks),
            ]
            rows.append((label, cells))
    columns = ["Setting", "Validation MRR (%)", "Reported for", *(clock.time_heading for clock in clocks)]
    title = "Sweeps and searches: the trial with the best validation MRR is the one reported"
    return _build_model_table(scores, "sweeps", title, columns, rows)


def build_grid_table(scores: Scores) -> Table:
    """Build the table of the grid trials of each method in `scores`."""
    rows = [
        (label, [Cell(format_settings(settings)), Cell.from_fraction(mrr)])
        for label, runs in scores.runs.items()
        for settings, mrr in list_grid_trials(find_tuning_run(runs) or runs[0])
    ]
    title = "Grid trials, in order: each setting’s best value is kept for the trials after it"
    return _build_model_table(scores, "tuning", title, ["Setting", "Validation MRR (%)"], rows)
