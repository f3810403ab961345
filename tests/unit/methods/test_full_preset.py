"""`preset: full` selects a model's longest recipe, with its own training queries."""

import pytest
from helpers.builders import EMBEDDING_MODELS, find_job, make_plan

import openworld
from openworld.errors import OpenWorldError
from openworld.methods import training
from openworld.methods.registry import BUILT_IN
from openworld.methods.settings import TrainingSettings
from openworld.predictors.embeddings.settings import EmbeddingPredictorSettings
from openworld.settings import GRAPH_SIZES

TRAINED = [name for name, spec in BUILT_IN.items() if issubclass(spec.settings_type, TrainingSettings)]


@pytest.mark.parametrize("name", TRAINED)
def test_full_recipe_trains_longer_than_the_large_one_on_any_graph(name):
    settings_type = BUILT_IN[name].settings_type
    (full,), *remaining = (settings_type.build_variants({"preset": "full"}, size) for size in GRAPH_SIZES)
    large = settings_type.build_variants({}, "large")[0]
    assert remaining == [[full], [full]]
    assert full.steps * full.batch_size > large.steps * large.batch_size


@pytest.mark.parametrize("model", EMBEDDING_MODELS)
def test_full_recipe_of_a_predictor_has_an_exhaustive_softmax(model):
    (settings,) = EmbeddingPredictorSettings.build_variants({"preset": "full", "model": model}, "large")
    assert settings.candidates is None


def test_full_recipe_replaces_the_catalogue_recipe():
    plan = make_plan({"datasets": ["fb15k237"], "methods": ["qto"], "predictors": {"complex": {"preset": "full"}}})
    assert "rank" not in find_job(plan, "pretrain complex").arguments["overrides"]


def test_untrained_method_rejects_the_full_preset():
    with pytest.raises(OpenWorldError, match="full"):
        make_plan({"methods": ["qto"], "settings": {"qto": {"preset": "full"}}})


def test_only_the_full_method_gets_more_training_queries():
    plan = make_plan({"methods": ["gqe", "betae"], "settings": {"betae": {"preset": "full"}}})
    default, full = (find_job(plan, f"train {name}").inputs["queries"]["train"] for name in ("gqe", "betae"))
    assert "count_factor" not in default.arguments
    assert full.arguments["count_factor"] == 10


def test_count_factor_multiplies_default_counts_only(umls):
    default, doubled = (openworld.sample_queries(umls, "tune", ["2i"], count_factor=factor)[0] for factor in (1, 2))
    assert len(doubled) == 2 * len(default)
    assert len(openworld.sample_queries(umls, "tune", ["2i"], 30, count_factor=2)[0]) == 30


def test_train_method_samples_by_the_query_factor(umls, monkeypatch):
    factors = {}

    def sample_few_queries(graph, split, shapes, count_factor, **options):
        factors[split] = count_factor
        return openworld.sample_queries(graph, split, ["2p"], 10)

    monkeypatch.setattr(training, "sample_queries", sample_few_queries)
    openworld.train_method(umls, "gqe", {"query_factor": 3, "steps": 1})
    assert factors == {"train": 3, "valid": 1}
