"""Times every stage and method in turn, with 200 training steps and 100 queries a shape, each in its own process.

python benchmarks/stages.py codex-m                   # a graph from the catalogue
python benchmarks/stages.py 6000000 [--data-only]     # a synthetic graph with that many triples
"""

import argparse
import contextlib
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time

import numpy as np
import pyarrow as pa
import pyarrow.csv

from openworld.artifacts import manifests, publishing
from openworld.config.experiment import parse_experiment
from openworld.methods.registry import BUILT_IN
from openworld.methods.settings import TrainingSettings
from openworld.pipeline.plan import Plan
from openworld.utils.serialization import read_json, write_json

STEPS = 200
RELATIONS = 100
TRIPLES_PER_ENTITY = 60
# 1p is left out because it is always exhaustive.
SHAPES = ["2p", "3p", "2i", "3i", "pi", "ip", "2u", "up", "2in", "pin", "2il", "3c"]


def write_synthetic(count, path):
    """Degrees and relation sizes follow power laws. The ends of most edges lie in the same one of 20 communities."""
    rng, entities = np.random.default_rng(0), count // TRIPLES_PER_ENTITY

    def draw_skewed(size, power):
        weights = (np.arange(size) + 10.0) ** -power
        return rng.choice(size, count, p=weights / weights.sum())

    head, relation, tail = draw_skewed(entities, 0.8), draw_skewed(RELATIONS, 1.5), draw_skewed(entities, 0.8)
    tail = np.where(rng.random(count) < 0.8, np.minimum(tail - tail % 20 + head % 20, entities - 1), tail)
    columns = {"head": head, "relation": relation, "tail": tail}
    table = pa.table(
        {role: np.char.add(role[0] if role == "relation" else "e", ids.astype(str)) for role, ids in columns.items()}
    )
    pyarrow.csv.write_csv(table, path, pyarrow.csv.WriteOptions(quoting_style="none"))


def measure_command(*arguments):
    """Seconds and peak gigabytes of one command."""
    started = time.perf_counter()
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen([sys.executable, "-m", "openworld", *arguments], stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            log.seek(0)
            sys.exit(log.read().decode())
    return f"{time.perf_counter() - started:.1f} | {usage.ru_maxrss / 2**20:.1f}"


def main(graph, data_only):
    trained = [name for name, entry in BUILT_IN.items() if issubclass(entry.settings_type, TrainingSettings)]
    config = {
        "datasets": [graph],
        "queries": {"shapes": SHAPES, "valid": 20, "test": 100, "tune": 5},
        "predictors": {"complex": {"steps": STEPS, "validations": 1, "n3": 0.01}},
        "settings": {name: {"steps": STEPS, "validations": 1} for name in trained},
    }
    if graph.isdecimal():
        # A process of its own, since a child's peak memory starts from its parent's.
        writer = multiprocessing.Process(target=write_synthetic, args=(int(graph), "synthetic.csv"))
        writer.start()
        writer.join()
        config |= {"graphs": {graph: {"triples": "synthetic.csv"}}, "split": {"valid": 0.01, "test": 0.01}}
    plan = Plan(parse_experiment(config | {"refit": False}))
    write_json(manifests.get_plan_path(plan.record["fingerprint"]), plan.record)
    publishing.record_run(plan.record)
    print("| Job | Seconds | GB | Test queries/s |\n| --- | ---: | ---: | ---: |")
    print(f"| Start-up | {measure_command('--help')} | |")
    for job in plan.list_required_jobs():
        if not data_only or job.stage in ("graph", "queries"):
            costs = measure_command("stage", job.to_json(plan.last_edit))
            speed = read_json(job.directory / "metrics.json")["queries_per_second"] if job.stage == "evaluate" else None
            print(f"| {job.title} | {costs} | {f'{speed:,.0f}' if speed else ''} |", flush=True)
    if not data_only:
        publishing.publish(plan.record, ended=True)
        for stage in ("report", "track"):
            print(
                f"| {stage} | {measure_command('stage', json.dumps({'stage': stage, 'name': 'default'}))} | |",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("graph")
    parser.add_argument("--data-only", action="store_true", help="stop after sampling")
    parser.add_argument("--folder", help="keep the results here")
    arguments = parser.parse_args()
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(arguments.folder or scratch):
        main(arguments.graph, arguments.data_only)
