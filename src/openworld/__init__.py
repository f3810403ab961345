"""This package answers logical queries over incomplete knowledge graphs. See docs/reference/api.md."""

from openworld.errors import OpenWorldError
from openworld.utils.paths import PROJECT_DIRECTORY
from openworld.utils.runtime import configure_container_environment
lazy from openworld.datasets.loading import read_graph, split_graph
lazy from openworld.evaluation.api import evaluate
lazy from openworld.methods.training import train_method
lazy from openworld.predictors.training import train_predictor
lazy from openworld.qa.factory import from_graph, load
lazy from openworld.queries.sampling import sample_queries

__all__ = [
    "SNAKEFILE",
    "OpenWorldError",
    "evaluate",
    "from_graph",
    "load",
    "read_graph",
    "sample_queries",
    "split_graph",
    "train_method",
    "train_predictor",
]

SNAKEFILE = str(PROJECT_DIRECTORY / "Snakefile")

configure_container_environment()
