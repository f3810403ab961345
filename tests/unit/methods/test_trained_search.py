"""A search method that also has a loss."""

from typing import ClassVar

import pytest
import torch
from helpers.builders import make_random_predictor

import openworld
from openworld.evaluation.evaluator import compute_mean_mrr
from openworld.evaluation.ranks import Ranker
from openworld.graph.knowledge_graph import TRAIN
from openworld.methods.search.base import SearchMethod
from openworld.methods.search.settings import SolverSettings
from openworld.methods.settings import TrainingSettings
from openworld.search.edge_scorers import EdgeScorer


class TableSettings(TrainingSettings, SolverSettings):
    grid: ClassVar[dict] = {"logic": ["product", "godel"]}


class TableScorer(EdgeScorer):
    def __init__(self, method):
        super().__init__(method.facts)
        self.table = method.table

    def predict_truths(self, heads, relations):
        return 0.9 * self.table(relations).sigmoid()


class TrainedSearch(SearchMethod):
    name = "trained-search"
    settings_type = TableSettings

    def __init__(self, settings, context):
        super().__init__(settings, context)
        self.table = torch.nn.Embedding(context.relation_count, context.entity_count)

    def truths(self):
        return TableScorer(self)

    def loss(self, batch, answers):
        return -(self.table(batch.relations[:, 0]).log_softmax(dim=1) * answers).sum(dim=1)


def test_validation_uses_current_weights_and_grid_is_tuned(umls):
    queries = {split: openworld.sample_queries(umls, split, ["1p"], 100) for split in ("train", "valid")}
    queries["tune"] = openworld.sample_queries(umls, "tune", ["2p"], 10)
    settings = {"steps": 30, "learning_rate": 0.1, "train_shapes": ["1p"], "validation_queries": 10**6}
    predictor = make_random_predictor(umls.adjacency(TRAIN))
    method = openworld.train_method(umls, TrainedSearch, settings, predictor=predictor, queries=queries)
    scores = [point["validation"] for point in method.outcome.history]
    assert scores[-1] > scores[0] + 0.05
    method.clear_score_cache()
    ranker = Ranker(method.score, "", umls.entity_count, method.context.device)
    assert compute_mean_mrr(ranker, queries["valid"]) == pytest.approx(max(scores))
    assert {trial["settings"]["logic"] for trial in method.outcome.notes["tuning"]} == {"product", "godel"}
    assert set(TableSettings.query_splits) == {"train", "valid", "tune"}
