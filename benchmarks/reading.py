"""Times reading, splitting and storing a generated graph: `python benchmarks/reading.py 2700000 [tsv csv ...]`."""

import argparse
import multiprocessing
import resource
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from openworld.datasets.settings import GraphSource
from openworld.stages.graph import build_graph

RELATIONS = 100
TRIPLES_PER_ENTITY = 30


def write_ntriples(frame: pd.DataFrame, path: Path) -> None:
    with path.open("w", encoding="utf-8") as text:
        for row in frame.itertuples(index=False):
            print(*(f"<http://e.org/{cell}>" for cell in row), ".", file=text)


def write_tsv(frame: pd.DataFrame, path: Path) -> None:
    """With Arrow, since pandas takes minutes for a million distinct names."""
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    table = pa.Table.from_pandas(frame)
    pyarrow.csv.write_csv(table.cast(pa.schema(dict.fromkeys(frame.columns, pa.large_string()))), path, options)


WRITERS: dict[str, Callable[[pd.DataFrame, Path], object]] = {
    "tsv": write_tsv,
    "csv": lambda frame, path: frame.to_csv(path, index=False, quoting=1),
    "parquet": lambda frame, path: frame.to_parquet(path),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "nt": write_ntriples,
}


def write(count: int, path: Path) -> None:
    """Degrees and the sizes of relations are skewed."""
    rng = np.random.default_rng(0)

    def column(prefix: str, size: int) -> pd.Categorical:
        codes = (size * rng.random(count) ** 2).astype(np.int32)
        return pd.Categorical.from_codes(codes, [f"{prefix}{index}" for index in range(size)])

    head, tail = (column("Gene::", count // TRIPLES_PER_ENTITY) for _ in range(2))
    WRITERS[path.suffix[1:]](pd.DataFrame({"head": head, "relation": column("binds", RELATIONS), "tail": tail}), path)


def read(count: int, path: Path) -> None:
    started = time.process_time()
    build_graph(path.parent / "graph", GraphSource(triples=[path]))
    seconds, peak = time.process_time() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(
        f"{path.suffix[1:]}: {count:,} triples, {path.stat().st_size / 1e6:.0f} MB, {seconds:.1f} CPU s, {peak:.1f} GB"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("triples", type=int)
    parser.add_argument("formats", nargs="*", choices=list(WRITERS))
    arguments = parser.parse_args()
    for suffix in arguments.formats or ["tsv"]:
        with tempfile.TemporaryDirectory() as directory:
            for step in (write, read):  # each in its own process, for its own peak of memory
                process = multiprocessing.Process(
                    target=step, args=(arguments.triples, Path(directory, f"edges.{suffix}"))
                )
                process.start()
                process.join()
