"""Map model names to link predictors."""

from collections.abc import Sequence
from pathlib import Path

from openworld.plugins import ModelSpec, build_registry
from openworld.predictors.settings import PredictorSettings
lazy from openworld.predictors.base import LinkPredictor

BUILT_IN: dict[str, ModelSpec[LinkPredictor]] = {
    "complex": ModelSpec.from_builtin_package("predictors.embeddings", "ComplEx", "EmbeddingPredictorSettings"),
    "distmult": ModelSpec.from_builtin_package("predictors.embeddings", "DistMult", "EmbeddingPredictorSettings"),
    "transe": ModelSpec.from_builtin_package("predictors.embeddings", "TransE", "EmbeddingPredictorSettings"),
    "rotate": ModelSpec.from_builtin_package("predictors.embeddings", "RotatE", "EmbeddingPredictorSettings"),
    "rescal": ModelSpec.from_builtin_package("predictors.embeddings", "Rescal", "EmbeddingPredictorSettings"),
    "paths": ModelSpec.from_builtin_package("predictors.paths", "Paths"),
    "ultra": ModelSpec.from_builtin_package("predictors.ultra", "Ultra"),
}


def load_predictor_registry(plugins: Sequence[Path] = ()) -> dict[str, ModelSpec[LinkPredictor]]:
    """Return the built-in predictors and those of the `plugins` files. Torch is imported only if there are plugins."""
    return build_registry(BUILT_IN, plugins, LinkPredictor, PredictorSettings) if plugins else dict(BUILT_IN)
