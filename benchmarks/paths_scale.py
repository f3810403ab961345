"""Times a first explained answer, from the shell and with an empty cache, on a generated graph of 20 million triples.

python benchmarks/paths_scale.py FOLDER

The graph has a million entities, 1,000 relations, skewed degrees and a hub with 200,000 edges, which is what the
question asks about. Its file is written to FOLDER once.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import compute, csv

ENTITIES, RELATIONS, TRIPLES, HUB_EDGES, COMMUNITIES = 1_000_000, 1000, 20_000_000, 200_000, 1000
QUESTION = "?y : r1(e0, ?y)"


def write_graph(path: Path) -> None:
    """Each relation links each community to one other, so that there are rules to find."""
    rng = np.random.default_rng(0)
    heads = (ENTITIES * rng.random(TRIPLES) ** 2).astype(np.int32)
    relations = (RELATIONS * rng.random(TRIPLES) ** 3).astype(np.int32)
    community = rng.integers(COMMUNITIES, size=(RELATIONS, COMMUNITIES))[relations, heads % COMMUNITIES]
    tails = community + COMMUNITIES * (ENTITIES // COMMUNITIES * rng.random(TRIPLES) ** 3).astype(np.int32)
    heads[:HUB_EDGES], relations[:HUB_EDGES], tails[:HUB_EDGES] = 0, 1, rng.permutation(ENTITIES)[:HUB_EDGES]
    columns = {"head": ("e", heads), "relation": ("r", relations), "tail": ("e", tails)}
    named = {
        title: compute.binary_join_element_wise(letter, pa.array(ids).cast(pa.string()), "")
        for title, (letter, ids) in columns.items()
    }
    csv.write_csv(pa.table(named), path, csv.WriteOptions(quoting_style="none", quoting_header="none"))


def main(folder: Path) -> None:
    if not (path := folder / "twenty-million.csv").exists():
        write_graph(path)
    with tempfile.TemporaryDirectory(dir=folder) as cache:
        started, before = time.perf_counter(), sum(os.times()[2:4])
        command = [sys.executable, "-m", "openworld", "ask", QUESTION, "--graph", path, "--explain", "--new"]
        subprocess.run([*command, "--top", "3"], check=True, env=os.environ | {"XDG_CACHE_HOME": cache})
        wall, cpu = time.perf_counter() - started, sum(os.times()[2:4]) - before
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20
    print(f"{wall:.0f} s (CPU {cpu:.0f} s), {peak:.1f} GB")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
