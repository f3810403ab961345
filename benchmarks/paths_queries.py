"""Answers a data set's test queries with `instant`, or its validation queries with other settings.

python benchmarks/paths_queries.py codex-s --count 500
"""

import argparse
import resource
import time

import yaml

import openworld

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graph")
    parser.add_argument("--count", type=int, help="queries of each shape but 1p, which is exhaustive")
    parser.add_argument("--split", choices=["valid", "test"], default="test")
    parser.add_argument("--set", type=yaml.safe_load, default={}, help="settings of `instant`, such as 'beam: 32'")
    arguments = parser.parse_args()
    graph = openworld.read_graph(arguments.graph)
    queries = openworld.sample_queries(graph, arguments.split, count=arguments.count)
    method, started = openworld.train_method(graph, "instant", arguments.set), time.process_time()
    print((100 * openworld.evaluate(method, graph, queries)).round(1).to_string())
    rate = sum(map(len, queries)) / (time.process_time() - started)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{rate:.0f} queries a CPU second, mining included; {peak:.1f} GB")
