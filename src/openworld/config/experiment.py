"""Validates the experiment config. Every Snakemake process imports this, so it imports neither torch nor MLflow."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveInt,
    TypeAdapter,
)

from openworld.config.case_study import HELD_OUT, Case
from openworld.config.model_config import ModelConfig, get_fixed_values
from openworld.config.overlays import check_config_size, load_merged_config
from openworld.datasets.catalogue import find_catalogue_entry, load_catalogue, load_gold_lists
from openworld.datasets.settings import GraphSource, Split
from openworld.errors import OpenWorldError, format_suggestion, validate_with_key_prefix
from openworld.logic.parser import parse_question, parse_shape
from openworld.logic.shapes import BALANCED_SHAPES, BETAE_TRAINING_SHAPES, SHAPE_GROUPS, SHAPES, UNION_SHAPES
from openworld.methods.registry import DEFAULT_METHODS, load_method_registry
from openworld.plugins import ModelSpec
from openworld.predictors.registry import load_predictor_registry
from openworld.predictors.settings import DEFAULT_PREDICTOR, PredictorSettings
from openworld.settings import (
    DEVICE_PATTERN,
    InputPath,
    Observed,
    SettingsDict,
    StrictModel,
)
from openworld.utils.mappings import deep_merge
from openworld.utils.serialization import Record
lazy from openworld.methods.training import check_training

RESERVED_NAMES = ("graph", "queries", "predictors", "logs")


def _validate_directory_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,99}", name):
        raise ValueError(f"{name!r} is not a valid directory name: use up to 100 letters, digits, '.', '_' and '-'")
    return name


def validate_method_name(name: str) -> str:
    """Return `name` if it is valid for a method that is named with `--name` instead of in the config."""
    try:
        if name in RESERVED_NAMES:
            raise ValueError(f"{name!r} is reserved")
        return _validate_directory_name(name)
    except ValueError as error:
        raise OpenWorldError(f"--name: {error}.") from None


def _deduplicate(values: list[Any]) -> list[Any]:
    return list(dict.fromkeys(values))


def _drop_nulls(config: Any) -> Any:
    """Drop null keys from `config`, so that an overlay can reset a key of an earlier file to its default."""
    return {key: value for key, value in config.items() if value is not None} if isinstance(config, Mapping) else config


Name = Annotated[str, AfterValidator(_validate_directory_name)]
NameList = Annotated[list[Name], Field(min_length=1), AfterValidator(_deduplicate)]
Count = Annotated[int, Field(ge=1, le=10_000_000)]
Counts = Count | dict[str, Count] | None


class Queries(StrictModel):
    """Configures query sampling."""

    protocol: Literal["betae", "balanced"] = "betae"
    """Selects the sampling protocol of the validation and test queries."""
    seed: NonNegativeInt = 0
    """Sets the random seed of query sampling."""
    shapes: NameList | None = None
    """Lists the evaluation shapes; null means the protocol's standard shapes and all those in `define`."""
    train_shapes: NameList = Field(default_factory=lambda: [*BETAE_TRAINING_SHAPES, *UNION_SHAPES])
    """Lists the shapes of the training queries."""
    tune_shapes: NameList | None = None
    """Lists the shapes of the tuning queries; null means every shape group that contains an evaluation shape."""
    max_hard: PositiveInt = 100
    """Sets the maximum number of hard answers of an evaluation query, unless it has one atom or balanced classes."""
    max_answers: PositiveInt = 200
    """Sets the maximum number of answers that are stored for a training query."""
    max_links: PositiveInt | None = 100_000
    """Sets the maximum number of `1p` queries that a method or a predictor ranks in a split; null means all."""
    define: dict[Name, str] = Field(default_factory=dict)
    """Maps the name of each custom shape to its query text, with placeholders such as `a1` and `r1`."""
    train: Counts = None
    """Sets the number of training queries per shape, as one number or by shape; null selects it by graph size."""
    valid: Counts = None
    """Sets the number of validation queries per shape, as one number or by shape; null selects it by graph size."""
    test: Counts = None
    """Sets the number of test queries per shape, as one number or by shape; null selects it by graph size."""
    tune: Counts = None
    """Sets the number of tuning queries per shape, as one number or by shape; null selects it by graph size."""

    @property
    def evaluation_shapes(self) -> list[str]:
        """Return `shapes`, or by default the protocol's standard shapes and the custom ones."""
        default_shapes = [shape for group in SHAPE_GROUPS.values() for shape in group]
        return self.shapes or [*(BALANCED_SHAPES if self.protocol == "balanced" else default_shapes), *self.define]

    @property
    def tuning_shapes(self) -> list[str]:
        """Return `tune_shapes`, or by default whole shape groups, so that a new test shape seldom causes retuning."""
        evaluated_groups = [group for group in SHAPE_GROUPS.values() if set(group) & set(self.evaluation_shapes)]
        return self.tune_shapes or [shape for group in evaluated_groups for shape in group] or self.evaluation_shapes

    def get_shape_texts(self, shapes: Iterable[str]) -> dict[str, str]:
        """Return the query text of each of `shapes`, by name."""
        return {shape: (SHAPES | self.define)[shape] for shape in shapes}

    def check(self) -> None:
        """Raise `OpenWorldError` if a custom shape is invalid or a shape name is unknown."""
        for shape, text in self.define.items():
            if shape in SHAPES or shape in SHAPE_GROUPS:
                raise OpenWorldError(f"queries.define.{shape}: the name {shape!r} is built in; choose another.")
            validate_with_key_prefix(f"queries.define.{shape}", parse_shape, text)
        for key in ("shapes", "train_shapes", "tune_shapes", "train", "valid", "test", "tune"):
            if isinstance(shape_names := getattr(self, key), list | dict):
                _check_known(f"queries.{key}", shape_names, SHAPES | self.define)


class ReportSettings(StrictModel):
    """Configures how the report presents the methods."""

    labels: dict[Name, Annotated[str, Field(min_length=1, max_length=100)]] = Field(default_factory=dict)
    """Maps the name of a method or predictor to its display name in tables and figures."""
    order: Annotated[list[Name], AfterValidator(_deduplicate)] = Field(default_factory=list)
    """Lists the methods that tables and figures show first, in this order; the others follow."""


class Experiment(StrictModel):
    """Holds the top-level keys of the config."""

    name: Name = "default"
    """Names the experiment and its directory of results."""
    datasets: NameList = Field(default_factory=lambda: ["umls"])
    """Lists the data sets, each a name in the catalogue or under `graphs`."""
    methods: NameList = Field(default_factory=lambda: list(DEFAULT_METHODS))
    """Lists the methods to run, each a built-in method, a plugin's method or a named variant under `settings`."""
    seeds: Annotated[list[NonNegativeInt], Field(min_length=1), AfterValidator(_deduplicate)] = Field(
        default_factory=lambda: [0]
    )
    """Lists the training seeds."""
    compare_with: Name | None = None
    """Names the method that the report tests the others against; null means the best method."""
    report: ReportSettings = ReportSettings()
    """Sets the display names and the order of methods in the report."""
    graphs: dict[Name, GraphSource] = Field(default_factory=dict)
    """Maps the name of each user graph to its files and read options."""
    split: Split = Split()
    """Configures the random split of a graph that has no held-out edges."""
    device: Annotated[str, Field(pattern=f"^({DEVICE_PATTERN})$")] = "auto"
    """Selects the device: `auto`, `cpu`, `cuda` or `cuda:N`."""
    jobs_by_shape: bool = False
    """Runs sampling and evaluation as one job per shape, for use on a cluster."""
    observed: Observed = "train"
    """Selects the splits whose edges the methods observe at test time."""
    queries: Queries = Queries()
    """Configures query sampling."""
    predictors: dict[Name, SettingsDict | None] = Field(default_factory=dict)
    """Maps the name of each link predictor to its settings."""
    settings: dict[Name, SettingsDict | None] = Field(default_factory=dict)
    """Maps the name of each method or named variant to its settings."""
    plugins: list[InputPath] = Field(default_factory=list)
    """Lists Python files that define additional methods or link predictors."""
    cases: Annotated[dict[Name, Case], BeforeValidator(_drop_nulls)] = Field(default_factory=dict)
    """Maps the name of each case study to its settings."""
    refit: bool | None = None
    """Also trains the predictor on all edges, for `ask`; null means only for `graphs` that are not BetaE data."""

    def to_config(self) -> Record:
        """Return a config that reproduces this experiment, even as an overlay on the default config."""
        return self.model_dump(mode="json", exclude_none=True, exclude={"settings", "predictors"}) | {
            "predictors": self.predictors,
            "settings": self.settings,
        }

    def should_refit(self, dataset: str) -> bool:
        """Return whether to train the predictor on all edges of `dataset`. The default is true for a user's graph."""
        return dataset in self.graphs and not self.graphs[dataset].betae if self.refit is None else self.refit

    def get_cases(self, dataset: str) -> dict[str, Case]:
        """Return the case studies that run on `dataset`, by name."""
        return {name: case for name, case in self.cases.items() if dataset in (case.datasets or [dataset])}

    @cached_property
    def method_configs(self) -> dict[str, ModelConfig]:
        """Return the config of each of `methods`. The settings of methods that are not run are validated too."""
        _check_known("methods", self.methods, self._method_specs | self.settings)
        configs = {label: self.get_method_config(label) for label in (*self.methods, *self.settings)}
        return {label: configs[label] for label in self.methods}

    @cached_property
    def _method_specs(self) -> dict[str, ModelSpec[Any]]:
        return load_method_registry(self.plugins)

    @cached_property
    def _built_configs(self) -> dict[str, ModelConfig]:
        return {}

    def get_method_config(self, label: str, variants: tuple[str, ...] = ()) -> ModelConfig:
        """Return the config of the method or variant `label`. `variants` are those whose parent is being resolved."""
        if (key := f"settings.{label}") not in self._built_configs:
            if label in variants:
                raise OpenWorldError(f"{key}.method: the variants {', '.join(variants)} name each other in a cycle.")
            self._built_configs[key] = self._build_method_config(label, variants)
        return self._built_configs[key]

    def _build_method_config(self, label: str, variants: tuple[str, ...]) -> ModelConfig:
        key, overrides, registry = f"settings.{label}", dict(self.settings.get(label) or {}), self._method_specs
        parent_label = str(overrides.get("method", label))
        _check_known(
            f"{key}.method" if "method" in overrides else "settings",
            [parent_label],
            [*registry, *(name for name in self.settings if name != label)],
        )
        if label in RESERVED_NAMES or (label in registry and label != parent_label):
            raise OpenWorldError(f"{key}: the name {label!r} is reserved or belongs to another method; choose another.")
        overrides.pop("method", None)
        method, observed, parent_keys = label, overrides.pop("observed", None), []
        if label != parent_label:
            parent = self.get_method_config(parent_label, (*variants, label))
            inherit = overrides.pop("inherit", "preset" not in overrides)
            if validate_with_key_prefix(f"{key}.inherit", TypeAdapter(bool).validate_python, inherit):
                parent_keys = [name for name in parent.selected_keys if name not in overrides]
                overrides = deep_merge(get_fixed_values(parent.overrides), overrides)
                observed = observed or parent.observed
            method = parent.model
        _check_known(f"{key}.observed", [str(observed or self.observed)], get_args(Observed.__value__))
        spec = registry[method]
        if spec.plugin:
            check_training(method, spec.load(), spec.settings_type)
        config = ModelConfig.from_overrides(key, method, spec, overrides)
        inherited_keys = tuple(name for name in parent_keys if name not in config.selected_keys)
        config = replace(
            config, observed=observed, parent=parent_label if inherited_keys else None, inherited_keys=inherited_keys
        )
        if config.predictor:
            _check_known(f"{key}.predictor", [config.predictor], self._known_predictors)
            if (
                config.candidate_settings[0].needs_embeddings
                and not self.get_predictor_config(config.predictor).candidate_settings[0].has_embeddings
            ):
                raise OpenWorldError(f"{key}.predictor: {method} needs embeddings, and {config.predictor} has none.")
        if label in self.methods:
            _check_known(f"{key}.train_shapes", overrides.get("train_shapes") or [], self.queries.train_shapes)
        return config

    @cached_property
    def _known_predictors(self) -> dict[str, ModelSpec[Any] | SettingsDict | None]:
        return {**self._predictor_specs, **self.predictors}

    @cached_property
    def _predictor_specs(self) -> dict[str, ModelSpec[Any]]:
        return load_predictor_registry(self.plugins)

    def get_predictor_config(self, name: str) -> ModelConfig:
        """Return the config of the predictor `name`. If `name` is a registered model, `model` defaults to it."""
        if (key := f"predictors.{name}") in self._built_configs:
            return self._built_configs[key]
        registry, overrides = self._predictor_specs, dict(self.predictors.get(name) or {})
        model = str(overrides.setdefault("model", name if name in registry else DEFAULT_PREDICTOR))
        _check_known(f"predictors.{name}.model", [model], registry)
        if not issubclass(registry[model].settings_type, PredictorSettings):
            raise OpenWorldError(f"{model}'s `settings_type` must inherit from PredictorSettings.")
        return self._built_configs.setdefault(key, ModelConfig.from_overrides(key, model, registry[model], overrides))

    @cached_property
    def predictor_configs(self) -> dict[str, ModelConfig]:
        """Return the configs of the predictors that the config or a method names, or else of the default one."""
        names = [*filter(None, (config.predictor for config in self.method_configs.values())), *self.predictors]
        sorted_names = sorted(dict.fromkeys(names or [DEFAULT_PREDICTOR]), key=lambda name: name != DEFAULT_PREDICTOR)
        return {name: self.get_predictor_config(name) for name in sorted_names}

    def check(self) -> None:
        """Raise `OpenWorldError` if a name is unknown, an input file is missing or two keys conflict."""
        self.queries.check()
        _check_known("compare_with", filter(None, [self.compare_with]), self.methods)
        configs = {f"settings.{label}": config for label, config in self.method_configs.items()}
        configs |= {f"predictors.{name}": config for name, config in self.predictor_configs.items()}
        for key, config in configs.items():
            for path in (path for path in config.input_files if not path.is_file()):
                raise OpenWorldError(f"{key}: there is no file {path}.")
        extra_datasets = [
            name
            for config in self.predictor_configs.values()
            for name in config.candidate_settings[0].get_extra_datasets()
        ]
        for dataset in (*self.datasets, *extra_datasets):
            if dataset in self.graphs:
                for path in self.graphs[dataset].list_input_files():
                    if not path.is_file():
                        raise OpenWorldError(f"graphs.{dataset}: there is no file {path}.")
            elif find_catalogue_entry(dataset) is None:
                _check_known("datasets", [dataset], load_catalogue() | self.graphs)
            has_queries = (
                self.graphs[dataset].betae
                if dataset in self.graphs
                else "betae" in (find_catalogue_entry(dataset) or {})
            )
            if has_queries and self.split.entities:
                raise OpenWorldError(f"split.entities: {dataset} is a BetaE folder, whose queries need its own split.")
        for name, case in self.cases.items():
            _check_case(f"cases.{name}", case, self.datasets)


def _check_case(key: str, case: Case, datasets: list[str]) -> None:
    for field in ("query", "gold_query", "exclude"):
        if text := getattr(case, field):
            names = validate_with_key_prefix(f"{key}.{field}", parse_question, text).names.anchors
            if case.each and case.each not in names and field != "exclude":
                raise OpenWorldError(f"{key}.each: {case.each!r} is no entity name in `{field}`.")
    if case.gold not in (HELD_OUT, *load_gold_lists()) and not Path(case.gold).expanduser().is_file():
        raise OpenWorldError(
            f"{key}.gold: there is no file {case.gold}. Other values: {HELD_OUT}, {', '.join(load_gold_lists())}."
        )
    _check_known(f"{key}.datasets", case.datasets or [], datasets)


def parse_experiment(config: Mapping[str, Any]) -> Experiment:
    """Validate `config` and return it as an experiment."""
    check_config_size(config)
    values = _drop_nulls(config)
    if isinstance(values.get("graphs"), dict) and values["graphs"]:
        values.setdefault("datasets", list(values["graphs"]))
    experiment: Experiment = validate_with_key_prefix("", Experiment.model_validate, values)
    experiment.check()
    return experiment


def read_experiment(files: Iterable[Path]) -> Experiment:
    """Merge the YAML `files` in order, and return the validated experiment."""
    return parse_experiment(load_merged_config(files))


def _check_known(key: str, names: Iterable[str], known_names: Iterable[str]) -> None:
    for name in names:
        if name not in known_names:
            raise OpenWorldError(f"{key}: unknown name {name!r}. {format_suggestion(name, known_names)}")
