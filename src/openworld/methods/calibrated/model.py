"""`calibrated` searches over learned probabilities that an edge appears in a held-out split."""

from collections.abc import Iterable
from functools import cached_property
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from openworld.errors import OpenWorldError
from openworld.graph.adjacency import Adjacency
from openworld.graph.device_adjacency import DeviceAdjacency
from openworld.methods.base import Context, HiddenFold
from openworld.methods.calibrated.edge_features import EdgeFeatureExtractor, get_feature_counts
from openworld.methods.calibrated.examples import Examples, SplitSizes, sample_examples
from openworld.methods.calibrated.reranker import EdgeModel
from openworld.methods.calibrated.settings import CalibratedSettings
from openworld.methods.calibrated.truths import CachedLearnedEdgeScorer, LearnedEdgeScorer
from openworld.methods.search.base import SearchMethod
lazy from openworld.methods.calibrated.reranker_objective import fit_edge_model


class Calibrated(SearchMethod):
    """This method runs the fuzzy solver on the probabilities of a reranker that is fitted on hidden training edges."""

    takes_new_relations: ClassVar[bool] = False
    cache_count: ClassVar[int] = 2

    def __init__(self, settings: CalibratedSettings, context: Context) -> None:
        if context.predictor and not context.predictor.settings.is_retrainable:
            # The predictor has seen every fold, so only the validation edges are held out from it.
            settings = settings.model_copy(update={"folds": settings.folds.model_copy(update={"count": 0})})
        super().__init__(settings, context)
        self.model = self._build_edge_model()

    def _build_edge_model(self) -> EdgeModel:
        width = sum(get_feature_counts(self.settings))
        return EdgeModel(self.context.relation_count, width, self.settings.calibration.hidden)

    def _build_feature_extractor(self, tables: dict[str, Tensor] | None) -> EdgeFeatureExtractor:
        return EdgeFeatureExtractor(self.context.edges, self.facts, self.predictor, self.settings, tables)

    @cached_property
    def feature_extractor(self) -> EdgeFeatureExtractor:
        """Return the extractor of the reranker's features, which is built on first use."""
        return self._build_feature_extractor(None)

    def export_tables(self) -> dict[str, Tensor]:
        return self.feature_extractor.export_tables()

    def load_tables(self, tables: dict[str, Tensor]) -> None:
        self.feature_extractor = self._build_feature_extractor(tables)

    def truths(self) -> LearnedEdgeScorer:
        # With whole rows as shortlists, a cache would save little, and rounding would depend on earlier queries.
        if self.feature_extractor.shortlist_size == self.context.entity_count:
            return LearnedEdgeScorer(self.feature_extractor, self.model)
        return CachedLearnedEdgeScorer(self.feature_extractor, self.model, self.cache_bytes)

    def fit(self, held_out: Adjacency, seed: int) -> None:
        self.cross_fit((), held_out, seed)

    def cross_fit(self, folds: Iterable[HiddenFold], validation: Adjacency | None, seed: int) -> None:
        rng, settings = np.random.default_rng(seed), self.settings

        def sample_fold(fold: HiddenFold) -> tuple[Examples, Examples]:
            edges, predictor = fold.context.edges, fold.context.predictor
            assert predictor is not None
            # Training starts by assuming that the graph lacks two splits of the predicted size, as a benchmark does.
            sizes = SplitSizes(len(fold.held_out.tails) / len(self.context.edges.tails) / settings.missing_fraction, 2)
            extractor = EdgeFeatureExtractor(edges, DeviceAdjacency(edges, fold.context.device), predictor, settings)
            return sample_examples(extractor, fold.held_out, sizes, settings.calibration.rows, rng)

        groups = [*sample_fold(fold) for fold in folds]
        if validation:
            sizes = SplitSizes(1, 1)  # the test split is unlabelled
            groups += sample_examples(self.feature_extractor, validation, sizes, settings.calibration.rows, rng)
        if not groups:
            raise OpenWorldError(
                "No fold hides an edge, because nearly every training edge is the only one of some entity. "
                "Set `learn_from_validation: true`."
            )
        self.clear_score_cache()
        torch.manual_seed(seed)
        self.model = self._build_edge_model().to(self.context.device)
        fit_edge_model(self.model, groups, settings.calibration, seed)
