"""`fit` runs the fuzzy solver on a scaled softmax of a link predictor's scores."""

from openworld.methods.search.base import SearchMethod
from openworld.predictors.embeddings.model import EmbeddingPredictor
from openworld.search.edge_scorers import EdgeScorer, SoftmaxEdgeScorer


class FIT(SearchMethod):
    """FIT (Yin, Wang and Song, 2024) scales a softmax so that known tails average 1, and transposes reversed atoms."""

    def truths(self) -> EdgeScorer:
        # Only embeddings score a column at the cost of a row.
        transposes = isinstance(self.predictor, EmbeddingPredictor)
        threshold = self.settings.threshold
        return SoftmaxEdgeScorer(self.facts, self.predictor, "mean", threshold, max_truth=0.999, transposes=transposes)
