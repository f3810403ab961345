"""Times our side of each row of the speed table, on FB15k-237 with the published model sizes.

python benchmarks/speed.py results/fb15k237/fb15k237 [ROW ...]

The folder needs the preset's graph, queries and link predictor. OMP_NUM_THREADS sets the threads.
"""

import os
import sys
import time
from functools import partial
from pathlib import Path

os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # as the command line does

import numpy as np
import torch
import yaml

import openworld
from openworld.artifacts.model_files import load_predictor
from openworld.datasets.catalogue import find_catalogue_entry
from openworld.evaluation.evaluator import compute_mean_mrr, evaluate_queries
from openworld.evaluation.ranks import Ranker
from openworld.graph.knowledge_graph import TRAIN, VALID, KnowledgeGraph
from openworld.logic.shapes import BETAE_TRAINING_SHAPES, SHAPE_GROUPS
from openworld.methods.base import Context
from openworld.methods.registry import BUILT_IN
from openworld.predictors.embeddings.model import ComplEx
from openworld.predictors.embeddings.settings import EmbeddingPredictorSettings
from openworld.queries.query_set import EvaluationQueries, TrainingQueries
from openworld.queries.sampling import sample_queries
from openworld.training.capture import accelerate_step
from openworld.training.device import acquire_device, get_device_name, get_peak_memory_mb
from openworld.training.step import TrainingStep
from openworld.utils.runtime import tune_allocator

TIMED_SHAPES = ("2p", "3p", "2i", "3i")
FAST_PATHS = {"shared_negatives": True, "sparse_updates": True, "compile": True, "precision": "auto"}
BEAM = 8  # on validation 2p queries it is as accurate as the default of 32
EXACT_QUERIES = 200


def measure_seconds(work):
    started = time.perf_counter()
    result = work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - started, result


def measure_steps(objective, settings, count):
    objective.model.train()
    training_step = TrainingStep(objective, settings, 0)
    accelerate_step(training_step, "The model")
    for step in range(3):
        training_step.run(step)
    return measure_seconds(lambda: [training_step.run(step) for step in range(count)])[0]


def measure_qto(dataset, graph, device):
    """The preset's predictor is padded with zeros to rank 1000: the same scores, at the published size's cost."""

    def build(**limits):
        trained = load_predictor(dataset / "predictors/complex/seed0", graph, device)[0]
        wide = ComplEx(EmbeddingPredictorSettings(rank=1000), graph.adjacency(TRAIN)).to(device)
        padding = 0, wide.width - trained.width
        wide.load_state_dict(
            {key: torch.nn.functional.pad(weight, padding) for key, weight in trained.state_dict().items()}
        )
        predictor = trained if limits else wide.requires_grad_(False)
        settings = BUILT_IN["qto"].settings_type(**limits or {"beam": BEAM})
        method = BUILT_IN["qto"].load()(settings, Context(graph.adjacency(TRAIN), predictor, device))
        return Ranker(method.score, "qto", graph.entity_count, device)

    (queries,) = (
        query_set for query_set in EvaluationQueries.load(dataset / "queries/test.parquet") if query_set.shape == "2p"
    )
    set_up, ranker = measure_seconds(build)
    taken, _ = measure_seconds(lambda: compute_mean_mrr(ranker, [queries]))
    print(f"qto: set-up {set_up:.1f} s; 2p {len(queries) / taken:,.0f} queries/s; peak {get_peak_memory_mb(device)} MB")
    sample = [queries.select_rows(np.arange(EXACT_QUERIES))]
    ours, exact = (100 * compute_mean_mrr(scorer, sample) for scorer in (ranker, build(beam=None, width=None)))
    print(f"qto: MRR {ours:.2f} on {EXACT_QUERIES} 2p queries, and {exact:.2f} by exact search")


def measure_sampling(dataset, graph, device):
    training = {shape: 14_968 if shape in SHAPE_GROUPS["avg_n"] else 149_689 for shape in BETAE_TRAINING_SHAPES}
    evaluation = dict.fromkeys([*SHAPE_GROUPS["avg_p"], *SHAPE_GROUPS["avg_n"]], 5000)
    splits = {"train": training, "valid": evaluation, "test": evaluation}
    taken, _ = measure_seconds(
        lambda: [sample_queries(graph, split, list(counts), counts) for split, counts in splits.items()]
    )
    print(f"Sampling a query set of BetaE's size: {taken:.1f} s")


def measure_epoch(dataset, graph, device):
    settings = EmbeddingPredictorSettings(rank=1000, batch_size=1000, n3=0.05, relation_weight=4)
    model = ComplEx(settings, graph.adjacency(TRAIN)).to(device)
    objective = model.objective(graph.adjacency(VALID), 0)
    seconds = measure_steps(objective, settings, objective.steps_per_epoch)
    print(f"One epoch of ComplEx, over all entities: {seconds:.1f} s")


def measure_recipe_steps(dataset, graph, device):
    edges, train = graph.adjacency(TRAIN), TrainingQueries.load(dataset / "queries/train.parquet")
    records = yaml.safe_load((openworld.SNAKEFILE.parent / "workflow/presets/records.yaml").read_text())
    overrides = find_catalogue_entry("fb15k237")["predictor"] | records["predictors"]["complex"]
    (settings,) = EmbeddingPredictorSettings.build_variants(overrides, "large")
    objectives = {"records": ComplEx(settings, edges).to(device).objective(graph.adjacency(VALID), 0)}
    for name in ("gqe", "perm"):
        (settings,) = BUILT_IN[name].settings_type.build_variants({}, "large")
        model = BUILT_IN[name].load()(settings, Context(edges, None, device)).to(device)
        shapes = [queries for queries in train if queries.shape in settings.get_training_shapes()]
        objectives[name] = model.objective(name, [queries for queries in shapes if model.supports(queries.formula)], [])
    for name, objective in objectives.items():
        print(f"{name}: a step takes {1000 * measure_steps(objective, objective.settings, 20) / 20:.0f} ms")


def measure_embeddings(dataset, graph, device):
    train, test = (
        [query_set for query_set in kind.load(dataset / f"queries/{split}.parquet") if query_set.shape in TIMED_SHAPES]
        for kind, split in ((TrainingQueries, "train"), (EvaluationQueries, "test"))
    )
    test = [query_set.select_rows(np.arange(2000)) for query_set in test]
    for name in ("gqe-l1", "query2box", "betae"):
        (settings,) = BUILT_IN[name].settings_type.build_variants({"preset": "published", **FAST_PATHS}, "large")
        model = BUILT_IN[name].load()(settings, Context(graph.adjacency(TRAIN), None, device)).to(device)
        training = 50 * settings.batch_size / measure_steps(model.objective(name, train, []), settings, 50)
        ranker = Ranker(model.eval().score, name, graph.entity_count, device)
        compute_mean_mrr(ranker, [test[0].select_rows(np.arange(300))])
        taken, _ = measure_seconds(partial(evaluate_queries, ranker, model.supports, test, "test"))
        print(f"{name}: trains on {training:,.0f} queries/s, and evaluates {sum(map(len, test)) / taken:,.0f}")


if __name__ == "__main__":
    rows = {
        "qto": measure_qto,
        "sampling": measure_sampling,
        "epoch": measure_epoch,
        "steps": measure_recipe_steps,
        "embeddings": measure_embeddings,
    }
    tune_allocator()
    with acquire_device("auto") as selected_device:
        print(get_device_name(selected_device))
        for row in sys.argv[2:] or rows:
            rows[row](Path(sys.argv[1]), KnowledgeGraph.load(Path(sys.argv[1], "graph")), selected_device)
