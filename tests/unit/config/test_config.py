import pytest
from helpers.builders import ROOT

from openworld.config.experiment import parse_experiment, read_experiment
from openworld.datasets.catalogue import load_catalogue
from openworld.errors import OpenWorldError
from openworld.methods.registry import BUILT_IN, DEFAULT_METHODS
from openworld.predictors.embeddings.settings import EmbeddingPredictorSettings


@pytest.mark.parametrize(
    ("config", "pattern"),
    [
        ({"method": ["gqe"]}, "unknown key 'method'. Did you mean 'methods'"),
        ({"methods": ["beta-e"]}, "methods: unknown name 'beta-e'. Did you mean 'betae'"),
        ({"datasets": ["codexx-s"]}, "datasets: .* Did you mean 'codex-s'"),
        ({"queries": {"shaps": []}}, "queries: unknown key 'shaps'. Did you mean 'shapes'"),
        ({"queries": {"shapes": ["2inn"]}}, "queries.shapes: .* Did you mean '2in'"),
        ({"queries": {"test": 0}}, "queries.test: .*greater than or equal to 1"),
        ({"queries": {"train": {"9p": 5}}}, "queries.train: unknown name '9p'"),
        ({"queries": {"define": {"mine": "?y : r1(a1 ?y)"}}}, r"queries.define.mine: Expected ','"),
        ({"queries": {"define": {"2p": "?y : r1(a1, ?y)"}}}, "queries.define.2p: .*'2p'"),
        ({"settings": {"gqe": {"dims": 3}}}, "settings.gqe: unknown key 'dims'. Did you mean 'dim'"),
        ({"settings": {"gqe": {"dim": -1}}}, "settings.gqe.dim: .*greater than 0"),
        ({"settings": {"gqe": {"sweep": {"dim": [8, "wide"]}}}}, "settings.gqe.sweep.dim: .*'wide'"),
        ({"settings": {"gqe": {"sweep": {"dim": 8}}}}, r"settings.gqe: .*`sweep`.*\{'dim': 8\}"),
        ({"settings": {"perm": {"aggregator": "mpl"}}}, "settings.perm.aggregator: .*'mlp'"),
        ({"settings": {"gqee": {"dim": 3}}}, "settings: .*Did you mean 'gqe'"),
        ({"settings": {"graph": {"method": "gqe"}}}, "settings.graph: .*'graph' is reserved"),
        ({"settings": {"lmpnn": {"predictor": "distmul"}}}, "settings.lmpnn.predictor: unknown name"),
        ({"settings": {"gqe": {"train_shapes": ["ip"]}}}, "settings.gqe.train_shapes: unknown name 'ip'"),
        ({"predictors": {"mine": {"model": "tucker"}}}, "predictors.mine.model"),
        ({"graphs": {"mine": {"train": "a.tsv"}}}, "graphs.mine: .*`triples`"),
        ({"graphs": {"mine": {"triples": "absent.tsv"}}}, "graphs.mine: .*absent.tsv"),
        ({"split": {"valid": 0.6, "test": 0.6}}, "below 1"),
        ({"name": "../elsewhere"}, r"name: '\.\./elsewhere'"),
        ({"device": "gpu"}, "device: "),
        ({"settings": {"calibrated": {"preset": "published"}}}, "settings.calibrated: .*`published`"),
        ({"settings": {"qto": {"observed": "all"}}}, "settings.qto.observed: unknown name 'all'"),
        ({"settings": {"lmpnn": {"predictor": "paths"}}}, "settings.lmpnn.predictor: .*embeddings.*paths"),
        ({"predictors": {"complex": {"pretrained": {"entities": "e.npy"}}}}, "predictors.complex.pretrained.relations"),
        ({"plugins": ["absent.py"]}, "absent.py is not a Python file"),
    ],
)
def test_parse_experiment_error_names_invalid_key_and_value(config, pattern):
    with pytest.raises(OpenWorldError, match=pattern):
        parse_experiment(config)


def test_default_config_selects_default_methods_and_umls():
    experiment = read_experiment([ROOT / "config.yaml"])
    assert (experiment.datasets, experiment.methods) == (["umls"], DEFAULT_METHODS)
    assert len(experiment.queries.evaluation_shapes) == 24


@pytest.mark.parametrize("preset", sorted((ROOT / "workflow" / "presets").glob("*.yaml")), ids=lambda path: path.stem)
def test_preset_is_valid_and_name_matches_file_stem(preset, monkeypatch):
    monkeypatch.chdir(ROOT)
    assert read_experiment([ROOT / "config.yaml", preset]).name == preset.stem


@pytest.mark.parametrize(
    "settings_type", [EmbeddingPredictorSettings, *(spec.settings_type for spec in BUILT_IN.values())]
)
def test_build_variants_accepts_every_recipe(settings_type):
    for size in ("small", "medium", "large"):
        assert settings_type.build_variants({}, size)
    if "published" in settings_type.recipes:
        assert settings_type.build_variants({"preset": "published"}, "small")[0].preset == "published"


def test_build_variants_prefers_overrides_to_recipe_and_expands_sweep():
    config = {
        "methods": ["wide"],
        "settings": {"wide": {"method": "gqe", "steps": "7", "learning_rate": "1e-3", "sweep": {"dim": ["8", 16]}}},
    }
    method_config = parse_experiment(config).method_configs["wide"]
    variants = method_config.spec.settings_type.build_variants(method_config.overrides, "large")
    assert [(settings.dim, settings.steps, settings.learning_rate) for settings in variants] == [
        (8, 7, 0.001),
        (16, 7, 0.001),
    ]
    assert (
        len(EmbeddingPredictorSettings.build_variants({}, "medium"))
        > len(EmbeddingPredictorSettings.build_variants({"n3": 0.1}, "medium"))
        == 1
    )


def test_hetionet_catalogue_urls_use_main_branch():
    assert all("/raw/main/" in file["url"] for file in load_catalogue()["hetionet"]["files"].values())
