"""Checks that every method gives the same scores on a GPU as on the CPU, and times it on both."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from openworld.datasets.loading import read_graph
from openworld.evaluation.evaluator import compute_mean_mrr, evaluate_links
from openworld.evaluation.ranks import Ranker, Scorer
from openworld.graph.knowledge_graph import TRAIN, VALID
from openworld.logic.parser import parse_shape
from openworld.logic.shapes import BETAE_TRAINING_SHAPES, SHAPES, UNION_SHAPES
from openworld.methods.base import Context, Method
from openworld.methods.settings import UsesPredictor
from openworld.plugins import ModelSpec
from openworld.predictors.base import LinkPredictor
from openworld.predictors.registry import BUILT_IN
from openworld.predictors.settings import DEFAULT_PREDICTOR
from openworld.predictors.training import train_predictor
from openworld.queries.batch import QueryBatch
from openworld.queries.query_set import EvaluationQueries
from openworld.queries.samplers import EvaluationSampler, TrainingSampler
from openworld.settings import OptimiserSettings, Settings, SettingsDict
from openworld.training.capture import accelerate_step
from openworld.training.model import GraphModel
from openworld.training.step import Objective, TrainingStep

CPU = torch.device("cpu")

# A score agrees when it is within this fraction of the largest. A few may not: rounding can change which
# of two nearly equal entities enters a beam.
TOLERANCE = 1e-3
MIN_AGREEMENT_FRACTION = 0.995
# These override the settings that a model has, so that the code paths of large graphs run too.
LARGE_GRAPH_OVERRIDES = {"negatives": 64, "filter_negatives": True, "precision": "auto", "sparse_updates": True}
SMALL_PREDICTOR_OVERRIDES = {"rank": 32, "candidates": 128}


@dataclass(frozen=True)
class DeviceParityResult:
    """The agreement of one model's scores between two devices, and its throughput on each."""

    method: str
    agreement_fraction: float  # of the scores
    training_throughput: dict[str, float]  # queries a second, by device; empty if the method is not trained
    ranking_throughput: dict[str, float]

    @property
    def passed(self) -> bool:
        return self.agreement_fraction >= MIN_AGREEMENT_FRACTION


def _build_settings(entry: ModelSpec[Any], overrides: SettingsDict) -> Any:
    fields = entry.settings_type.model_fields
    return entry.settings_type.build_variants(
        {key: value for key, value in overrides.items() if key in fields}, "small"
    )[0]


def _copy_weights(source: GraphModel, target: GraphModel) -> None:
    target.load_state_dict({key: value.cpu() for key, value in source.state_dict().items()})


class DeviceParityCheck:
    """Compares models on the CPU and on `device`, using UMLS.

    Each shape gets `queries` queries, and each model trains for `steps` steps. `compile` turns on compiled kernels.
    """

    def __init__(self, device: torch.device, queries: int = 200, steps: int = 30, *, compile: bool = True) -> None:
        self.devices = list(dict.fromkeys([CPU, device]))
        self.steps = steps
        self.compile = compile
        self.graph = graph = read_graph("umls")
        self.edges, self.held_out = graph.adjacency(TRAIN), graph.adjacency(VALID)
        training = TrainingSampler(self.edges, 0, 200)
        evaluation = EvaluationSampler(self.edges, self.edges, graph.adjacency(TRAIN, VALID), 0, 100)
        self.train = [
            training.sample(shape, parse_shape(SHAPES[shape]), queries)
            for shape in (*BETAE_TRAINING_SHAPES, *UNION_SHAPES)
        ]
        sets = (evaluation.sample(shape, parse_shape(text), queries) for shape, text in SHAPES.items())
        self.valid = [query_set.select_rows(np.arange(min(queries, len(query_set)))) for query_set in sets]
        self._frozen_predictors: dict[str, dict[torch.device, LinkPredictor]] = {}

    def _get_predictor(self, settings: Settings, device: torch.device) -> LinkPredictor | None:
        """Return the predictor that `settings` names, with equal weights on every device."""
        if not isinstance(settings, UsesPredictor):
            return None
        if (
            name := settings.predictor if settings.predictor in BUILT_IN else DEFAULT_PREDICTOR
        ) not in self._frozen_predictors:
            overrides = (
                {"rank": 64, "steps": self.steps, "validations": 1, "n3": 0.01} if name == DEFAULT_PREDICTOR else {}
            )
            trained = train_predictor(self.graph, name, overrides, device=self.devices[-1])
            _copy_weights(trained, on_cpu := type(trained)(trained.settings, self.edges).requires_grad_(False).eval())
            self._frozen_predictors[name] = {CPU: on_cpu, self.devices[-1]: trained}
        return self._frozen_predictors[name][device]

    def compare_methods(self, entries: dict[str, ModelSpec[Method]]) -> Iterator[DeviceParityResult]:
        """Yield the result of each method in `entries`."""
        for name, entry in entries.items():
            settings = _build_settings(entry, LARGE_GRAPH_OVERRIDES | {"compile": self.compile})
            contexts = (Context(self.edges, self._get_predictor(settings, device), device) for device in self.devices)
            models = [entry.load()(settings, context).to(context.device) for context in contexts]
            speeds = {str(model.context.device): self.benchmark_training(name, model) for model in models}
            _copy_weights(models[-1], models[0])
            ranking = {str(model.context.device): self._benchmark_ranking(name, model.eval()) for model in models}
            sets = [queries for queries in self.valid if models[0].supports(queries.formula)]
            training = {device: speed for device, speed in speeds.items() if speed}
            yield DeviceParityResult(
                name, self._compute_agreement_fraction(models[0].score, models[-1].score, sets), training, ranking
            )

    def compare_predictors(self, entries: dict[str, ModelSpec[LinkPredictor]]) -> Iterator[DeviceParityResult]:
        """Yield the result of each link predictor in `entries`."""
        known = self.graph.adjacency(TRAIN, VALID)
        for name, entry in entries.items():
            settings = _build_settings(entry, {"model": name} | SMALL_PREDICTOR_OVERRIDES)
            models = [entry.load()(settings, self.edges).to(device) for device in self.devices]
            training, ranking = {}, {}
            for device, model in zip(self.devices, models, strict=True):
                if objective := model.objective(self.held_out, 0):
                    training[str(device)] = (
                        self._measure_steps_per_second(name, objective, settings) * settings.batch_size
                    )
                started = time.perf_counter()
                evaluate_links(Ranker(model.eval().score, name, self.edges.entity_count, device), self.held_out, known)
                ranking[str(device)] = len(self.held_out.row_relation) / (time.perf_counter() - started)
            _copy_weights(models[-1], models[0])
            agreement = self._compute_agreement_fraction(models[0].score, models[-1].score, self.valid[:1])
            yield DeviceParityResult(f"{name} predictor", agreement, training, ranking)

    def _measure_steps_per_second(self, name: str, objective: Objective, settings: OptimiserSettings) -> float:
        training_step = TrainingStep(objective, settings, 0, sparse_rows=1)
        accelerate_step(training_step, name)
        float(training_step.run(0))
        started = time.perf_counter()
        float(sum(map(training_step.run, range(1, self.steps + 1))))
        return self.steps / (time.perf_counter() - started)

    def benchmark_training(self, name: str, model: Method) -> float | None:
        """Train `model` briefly, and return its queries per second, or None if it has no loss."""
        if not model.has_loss():
            model.fit(self.held_out, 0)
            return None
        objective = model.train().objective(
            name, [query_set for query_set in self.train if model.supports(query_set.formula)], []
        )
        return self._measure_steps_per_second(name, objective, model.settings) * int(model.settings.batch_size)

    def _benchmark_ranking(self, name: str, model: Method) -> float:
        sets = [queries for queries in self.valid if model.supports(queries.formula)]
        ranker = Ranker(model.score, name, self.edges.entity_count, model.context.device)
        compute_mean_mrr(ranker, sets[:1])  # so that compiling is not timed
        started = time.perf_counter()
        compute_mean_mrr(ranker, sets)
        return sum(map(len, sets)) / (time.perf_counter() - started)

    @torch.no_grad()
    def _compute_agreement_fraction(self, on_cpu: Scorer, on_device: Scorer, sets: list[EvaluationQueries]) -> float:
        fractions = []
        for queries in sets:
            rows = np.arange(len(queries))
            left, right = (
                on_cpu(QueryBatch.from_query_set(queries, rows, CPU)),
                on_device(QueryBatch.from_query_set(queries, rows, self.devices[-1])).cpu(),
            )
            fractions.append(float(((left - right).abs() <= TOLERANCE * left.abs().max()).float().mean()))
        return float(np.mean(fractions))
