"""Checks every predictor and method on a GPU against the CPU, times it, and prints the table of benchmarks/README.md.

python benchmarks/gpu.py [NAME ...] [--dataset fb15k237] [--jobs 8] [--preset full]

Scores are compared on UMLS, as by `openworld devices`. Times are those of the large recipes on `--dataset`. Each model
runs in its own process. With `--jobs`, that many compile side by side, and are then timed one after the other.
"""

import argparse
import itertools
import logging
import multiprocessing
import pickle
import subprocess
import sys
import tempfile
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import torch

import openworld
from openworld.datasets.catalogue import find_catalogue_entry
from openworld.diagnostics.device_parity import DeviceParityCheck
from openworld.evaluation.evaluator import evaluate_queries
from openworld.evaluation.ranks import Ranker
from openworld.graph.knowledge_graph import TRAIN, VALID
from openworld.methods.base import Context
from openworld.methods.registry import BUILT_IN as METHODS
from openworld.methods.registry import DEFAULT_METHODS
from openworld.methods.settings import UsesPredictor
from openworld.predictors.registry import BUILT_IN as PREDICTORS
from openworld.training.capture import accelerate_step
from openworld.training.device import get_device_name, select_device
from openworld.training.step import TrainingStep

RANKED_SHAPES = ("2p", "3p", "2i", "3i")
MIN_SECONDS = 0.5  # of each measurement
# These rows have the model sizes, the batch and the shapes of KGReasoning's example.sh, with our faster settings.
REFERENCE_SUFFIX = ", published size"
REFERENCE_SETTINGS = {
    "preset": "published",
    "train_shapes": list(RANKED_SHAPES),
    "shared_negatives": True,
    "precision": "auto",
    "compile": True,
    "compile_step": True,
}
# ULTRA's weights are a download, so its rows are run only when they are named.
DEFAULT_ROWS = [
    *(name for name in PREDICTORS if name != "ultra"),
    *DEFAULT_METHODS,
    *(name + REFERENCE_SUFFIX for name in ("gqe-l1", "query2box", "betae")),
]
COLUMNS = (
    "Model",
    "Equal scores",
    "Eager step (ms)",
    "Replayed step (ms)",
    "Training rows/s",
    "GPU busy",
    "Ranked queries/s",
)


def measure_seconds(work, device, min_seconds=MIN_SECONDS):
    """Return the mean time of `work(index)`, over enough calls to fill `min_seconds`."""
    call_count = 1
    while True:
        started = time.perf_counter()
        for index in range(call_count):
            work(index)
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        if (seconds := time.perf_counter() - started) >= min_seconds:
            return seconds / call_count
        call_count = int(call_count * min(10, 1.2 * min_seconds / seconds)) + 1


def measure_busy_fraction(work, device):
    """Return the fraction of the time in which a kernel runs while `work` repeats, as the driver samples it."""
    gpu = f"--id=GPU-{torch.cuda.get_device_properties(device).uuid}"
    query = ["nvidia-smi", gpu, "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits"]
    measure_seconds(work, device)  # the driver reports on a period that has just ended
    with subprocess.Popen(query, stdout=subprocess.PIPE) as process:
        while process.poll() is None:
            measure_seconds(work, device, 0.05)
        return int(process.stdout.read()) / 100


def build_predictor(name, edges, device, arguments):
    """Return a predictor with the data set's recipe and its initial weights."""
    overrides = {"model": name}
    if PREDICTORS[name].settings_type.has_embeddings:
        catalogued = find_catalogue_entry(arguments.dataset).get("predictor", {}) if name == "complex" else {}
        overrides |= catalogued if arguments.preset == "default" else {"preset": arguments.preset}
    return (
        PREDICTORS[name].load()(PREDICTORS[name].settings_type.build_variants(overrides, "large")[0], edges).to(device)
    )


def build_model(row, graph, queries, device, arguments):
    """Return the model of a row of the table, and its objective if it is trained."""
    edges, name = graph.adjacency(TRAIN), row.removesuffix(REFERENCE_SUFFIX)
    if name in PREDICTORS:
        predictor = build_predictor(name, edges, device, arguments)
        return predictor, predictor.objective(graph.adjacency(VALID), 0)
    settings_type, predictor = METHODS[name].settings_type, None
    overrides = {"preset": arguments.preset} if arguments.preset in settings_type.recipes else {}
    settings = settings_type.build_variants(overrides if name == row else REFERENCE_SETTINGS, "large")[0]
    if isinstance(settings, UsesPredictor):
        # The cost of a search depends on the truths of its edges, so the predictor is trained briefly.
        predictor = build_predictor(settings.predictor, edges, device, arguments)
        if objective := predictor.objective(graph.adjacency(VALID), 0):
            training_step = TrainingStep(objective, predictor.settings, 0)
            for step in range(arguments.predictor_steps):
                training_step.run(step)
        predictor.requires_grad_(False).eval()
    method = METHODS[name].load()(settings, Context(edges, predictor, device)).to(device)
    if not method.has_loss():
        return method, None
    shapes = settings.get_training_shapes()
    train = [shape for shape in queries["train"] if shape.shape in shapes and method.supports(shape.formula)]
    return method, method.objective(name, train, [])


def compare_with_cpu(row, device):
    """Return the fraction of scores on UMLS that agree between the CPU and `device`, and whether that passes."""
    check = DeviceParityCheck(device, queries=50, steps=5, compile=False)
    (result,) = (
        check.compare_predictors({row: PREDICTORS[row]})
        if row in PREDICTORS
        else check.compare_methods({row: METHODS[row]})
    )
    return result.agreement_fraction, result.passed


def prepare_row(row, graph, queries, device, arguments):
    """Build and compile a model, and return a function that times it and returns the cells of its row."""
    agreement, passed = (None, True) if row.endswith(REFERENCE_SUFFIX) else compare_with_cpu(row, device)
    torch.manual_seed(0)
    model, objective = build_model(row, graph, queries, device, arguments)
    ranker = Ranker(model.score, row, graph.entity_count, device)
    test = [shape for shape in queries["test"] if (shape.shape == "1p") == (row in PREDICTORS)]
    warmup_count = min(len(test[0]), 50)

    def rank(rows):
        """Return the queries ranked in a second. No query is ranked twice, since a search caches its rows."""
        sets, started = [shape.select_rows(rows[rows < len(shape)]) for shape in test], time.perf_counter()
        evaluate_queries(ranker, model.eval().supports, sets, "test")
        return sum(map(len, sets)) / (time.perf_counter() - started)

    rank(np.arange(warmup_count))
    if objective:
        training_step = TrainingStep(objective, model.train().settings, 0)
        is_replayed = accelerate_step(training_step, row)

    def measure_cells():
        cells = dict.fromkeys(COLUMNS, "") | {"Model": row}
        if agreement is not None:
            cells["Equal scores"] = f"{agreement:.2%}" + ("" if passed else " FAILED")
        if objective:
            model.train()

            def run_eagerly(step):
                training_step.update_eagerly(step, training_step.prepare(step))

            run_eagerly(0)
            seconds = measure_seconds(run_eagerly, device, MIN_SECONDS / 2)
            cells["Eager step (ms)"] = f"{1000 * seconds:.1f}"
            if is_replayed:
                seconds = measure_seconds(training_step.run, device)
                cells["Replayed step (ms)"] = f"{1000 * seconds:.2f}"
            cells["Training rows/s"] = f"{model.settings.batch_size / seconds:,.0f}"
            if device.type == "cuda":
                cells["GPU busy"] = f"{measure_busy_fraction(training_step.run, device):.0%}"
        # A slow model gets fewer queries, so that each takes a few seconds at most.
        speed = rank(np.arange(warmup_count, 2 * warmup_count))
        query_count = max(warmup_count, int(speed * 2 / len(test)))
        cells["Ranked queries/s"] = f"{rank(np.arange(2 * warmup_count, 2 * warmup_count + query_count)):,.0f}"
        return cells

    return measure_cells


def run_row(row, data_path, arguments, barrier, timing_lock):
    """Return the cells of `row`. It is timed once every process of its group has passed `barrier`."""
    logging.getLogger("openworld").addHandler(logging.StreamHandler())
    logging.getLogger("openworld.training.capture").setLevel(logging.INFO)
    try:
        try:
            graph, queries = openworld.read_graph(arguments.dataset), pickle.loads(data_path.read_bytes())
            measure_cells = prepare_row(row, graph, queries, select_device(arguments.device), arguments)
        finally:
            barrier.wait()
        with timing_lock:
            return measure_cells()
    except Exception:
        traceback.print_exc()
        return dict.fromkeys(COLUMNS, "") | {"Model": row, "Equal scores": "FAILED"}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", default=DEFAULT_ROWS, metavar="NAME")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--dataset", default="fb15k237", help="a name in the catalogue")
    parser.add_argument("--preset", default="default", choices=["default", "full"])
    parser.add_argument("--jobs", type=int, default=1, help="models in GPU memory at once")
    parser.add_argument("--predictor-steps", type=int, default=300, help="of the predictor that a method is given")
    arguments = parser.parse_args()
    device = select_device(arguments.device)
    graph = openworld.read_graph(arguments.dataset)
    queries = {
        "train": list(openworld.sample_queries(graph, "train", count=5000)),
        "test": list(openworld.sample_queries(graph, "test", ["1p", *RANKED_SHAPES], 5000)),
    }
    print(f"{get_device_name(device)}, PyTorch {torch.__version__}, {arguments.dataset}\n")
    print("| " + " | ".join(COLUMNS) + " |\n| --- |" + " ---: |" * (len(COLUMNS) - 1), flush=True)
    context, has_failed = multiprocessing.get_context("spawn"), False
    with tempfile.TemporaryDirectory() as directory, context.Manager() as manager:
        (data_path := Path(directory, "queries.pickle")).write_bytes(pickle.dumps(queries))
        for rows in itertools.batched(arguments.rows, arguments.jobs, strict=False):
            shared = data_path, arguments, manager.Barrier(len(rows)), manager.Lock()
            with ProcessPoolExecutor(len(rows), context) as pool:
                for future in [pool.submit(run_row, row, *shared) for row in rows]:
                    cells = future.result()
                    has_failed |= "FAILED" in cells["Equal scores"]
                    print("| " + " | ".join(cells.values()) + " |", flush=True)
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
