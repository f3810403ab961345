"""Defines the published path of each result under results/<name>/<dataset>/."""

from pathlib import Path

RESULTS = Path("results")
REPORTS = Path("reports")

EXTERNAL_METHOD = "outside"  # the `method` in settings.json of external scores

EXPERIMENT_FILE = "experiment.json"
MLFLOW_FILE = "mlflow.json"
PUBLISHED_FILE = "published.json"
QA_FILE = "asking.json"
CASES_FILE = "cases.json"
GRAPH_FILES = ("entities.parquet", "relations.parquet", "triples.parquet")
WEIGHTS_FILE = "weights.safetensors"
SETTINGS_FILE = "settings.json"
HISTORY_FILE = "history.json"
MODEL_FILES = (WEIGHTS_FILE, SETTINGS_FILE, HISTORY_FILE)
SUGGESTIONS_FILE = "suggestions.json"  # of one round of a search; it stays in the store
METRICS_FILE = "metrics.json"
SYSTEM_METRICS_FILE = "system.jsonl"
NOT_APPLICABLE_FILE = "not-applicable.json"  # replaces a model and every result that depends on it
RANKS_FILE = "ranks.parquet"
DERIVED_FILE = "derived.safetensors"  # from the training edges, for the evaluation; it stays in the store
TABLES_FILE = "asking.safetensors"


def get_dataset_directory(experiment: str, dataset: str) -> Path:
    """Return the directory of the published results of `experiment` on `dataset`."""
    return RESULTS / experiment / dataset


def is_dataset(directory: Path) -> bool:
    """Return whether `directory` contains a data set's graph."""
    return (directory / "graph" / "triples.parquet").is_file()


def get_queries_path(dataset: Path, split: str) -> Path:
    """Return the path of the queries of `split` in the directory `dataset`."""
    return dataset / "queries" / f"{split}.parquet"


def get_predictor_directory(dataset: Path, name: str, seed: int | str) -> Path:
    """Return the directory of the predictor `name` with `seed` in the directory `dataset`."""
    return dataset / "predictors" / name / f"seed{seed}"


def get_method_directory(dataset: Path, label: str, seed: int | str) -> Path:
    """Return the directory of the method `label` with `seed` in the directory `dataset`."""
    return dataset / label / f"seed{seed}"


def get_refit_directory(predictor: Path) -> Path:
    """Return the directory of `predictor` as retrained on all edges. Only question answering uses it."""
    return predictor / "refit"
