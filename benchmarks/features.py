"""Times each kind of question on one file of edges, from the shell and from Python, starting with an empty cache.

python benchmarks/features.py FILE [--python]
"""

import argparse
import os
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from asking import make_path_questions, run_command, write_new_facts

import openworld
from openworld.logic.text import quote_name


def measure_seconds(work) -> str:
    started = time.perf_counter()
    work()
    return f"{time.perf_counter() - started:.2f}"


def main(file: Path, scratch: Path, from_shell: bool) -> None:
    graph = openworld.read_graph(file)
    sizes = np.bincount(graph.triples[:, 1])
    relation_index = np.argsort(sizes)[-len(sizes) // 20]  # one of the larger relations
    head, _, tail = graph.triples[graph.triples[:, 1] == relation_index][0]
    entities, name = graph.entities["key"].to_pylist(), graph.relations["key"][relation_index // 2].as_py()
    relation, anchor, answer = map(quote_name, (name, entities[head], entities[tail]))
    one_hop, other = make_path_questions(graph, 1, 2)
    write_new_facts(graph, added := scratch / "added.tsv")
    questions = {
        "Three hops": make_path_questions(graph, 3, 1)[0],
        "Negation": f"?y : {relation}(?y, {answer}) & !{relation}({anchor}, ?y)",
        "Two atoms on one pair": f"?y : {relation}({anchor}, ?a) & {relation}(?y, ?a) & !{relation}(?a, ?y)",
        "A closure": f"?y : {relation}+({anchor}, ?y)",
        "Yes or no": f"{relation}({anchor}, {answer})",
        "New pairs of a relation": f"?x, ?y : {relation}(?x, ?y)",
    }
    model = openworld.from_graph(file)
    model.ask(other)  # loads the libraries
    options = {"new": True, "ignore_types": True}
    features = {
        "`check`": (["check", file], partial(openworld.read_graph, file)),
        "An explained hop, with its trust line": (
            ["ask", one_hop, "--new", "--explain"],
            lambda: (model.ask(one_hop, new=True, explain=True), model.trust(one_hop)),
        ),
        "`schema`": (["schema"], model.schema),
        "`find`": (["find", entities[head][-6:]], partial(model.find, entities[head][-6:])),
        "`facts`": (["facts", entities[tail]], partial(model.facts, entities[tail])),
        **{
            title: (["ask", text, "--new", "--ignore-types"], partial(model.ask, text, **options))
            for title, text in questions.items()
        },
        "`doubts` of one relation": (["doubts", "--relation", name], partial(model.doubts, relation=name)),
        "A hop after adding facts": (["ask", other, "--new", "--add", added], lambda: model.add(added).ask(other)),
    }
    print("| Feature | Shell (s) | Python (s) |\n| --- | ---: | ---: |")
    for title, (arguments, call) in features.items():
        os.environ["XDG_CACHE_HOME"] = str(scratch / "shell")
        source = [] if arguments[0] == "check" else ["--graph", file]
        in_shell = measure_seconds(partial(run_command, [*arguments, *source])) if from_shell else ""
        os.environ["XDG_CACHE_HOME"] = str(scratch / "python")
        print(f"| {title} | {in_shell} | {measure_seconds(call)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--python", action="store_true", help="leaves out the shell")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_CACHE_HOME"] = folder
        main(options.file, Path(folder), not options.python)
