"""Times questions, from the shell and from Python. Each figure is wall time, with CPU time beside it.

python benchmarks/asking.py DATA [PART ...]                # `instant`, on the files in the folder DATA
python benchmarks/asking.py results/fb15k237/fb15k237      # the best trained method there

DATA holds FB15k-237.tar.gz, eds_marfan_kg.tar.gz and the tutorial's directory hetionet/. The parts are `hetionet`,
`fb15k237`, `monarch`, `hops` and `tuples`. Each starts with an empty cache, but with the kernels compiled.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import openworld
from openworld.logic.formula import Anchor, Variable, collect_atoms
from openworld.logic.parser import parse_question
from openworld.logic.text import quote_name


def read_clocks():
    return np.array([time.perf_counter(), sum(os.times()[2:4]) + time.process_time()])


def report(name, work, inputs):
    taken = []
    for timed_input in inputs:
        started = read_clocks()
        work(timed_input)
        taken.append(read_clocks() - started)
    wall, cpu = zip(*taken, strict=True)
    spread = f"; median of {len(cpu)}, the slowest {max(wall):.3f} s (CPU {max(cpu):.3f} s)" if len(cpu) > 1 else ""
    print(f"{name}: {statistics.median(wall):.3f} s (CPU {statistics.median(cpu):.3f} s){spread}", flush=True)


def run_command(arguments):
    subprocess.run([sys.executable, "-m", "openworld", *map(str, arguments)], capture_output=True, check=True)


def make_path_questions(graph, hops, count, seed=0):
    """Each follows a random walk of known edges, forwards or backwards."""
    rng, triples = np.random.default_rng(seed), graph.triples
    entities, relations = (
        [quote_name(key) for key in table["key"].to_pylist()] for table in (graph.entities, graph.relations)
    )
    texts = []
    for entity in rng.choice(np.unique(triples[:, 0]), count):
        terms, atoms = [entities[entity], *(f"?x{hop}" for hop in range(1, hops)), "?y"], []
        for hop in range(hops):
            incident_triples = triples[(triples[:, ::2] == entity).any(axis=1)]
            head, relation, tail = rng.choice(
                incident_triples[incident_triples[:, 1] == rng.choice(np.unique(incident_triples[:, 1]))]
            )
            ends, entity = (terms[hop : hop + 2], tail) if head == entity else (terms[hop : hop + 2][::-1], head)
            atoms.append(f"{relations[relation // 2]}({', '.join(ends)})")
        texts.append(f"?y : {' & '.join(atoms)}")
    return texts


def write_new_facts(graph, path):
    """40 facts about 3 new entities, each modelled on an old one."""
    entities, relations = graph.entities["key"].to_pylist(), graph.relations["key"].to_pylist()
    models = np.flatnonzero(np.bincount(graph.triples[:, 0]) >= 14)[:3]
    edges = np.concatenate([graph.triples[graph.triples[:, 0] == model_entity][:14] for model_entity in models])[:40]
    rows = (f"{entities[head]}-new\t{relations[relation // 2]}\t{entities[tail]}\n" for head, relation, tail in edges)
    path.write_text("head\trelation\ttail\n" + "".join(rows))


def measure_first_answers(name, file, options, scratch, question=None):
    graph = openworld.read_graph(file)
    first, *others = make_path_questions(graph, 1, 4)
    write_new_facts(graph, added := scratch / "added.tsv")
    ask = ["ask", "--graph", file, *options, "--explain", "--new"]
    report(f"{name}, empty cache", run_command, [[*ask, question or first]])
    report(f"{name}, the same question", run_command, [[*ask, question or first]] * 3)
    report(f"{name}, with added facts", run_command, [[*ask, question or first, "--add", added]])
    report(f"{name}, another question", run_command, [[*ask, text] for text in others])


def measure_hetionet(data, scratch):
    names = ["--names", data / "hetionet/hetionet-v1.0-nodes.tsv"]
    measure_first_answers("Hetionet", data / "hetionet/edges-core8.tsv", names, scratch, "?y : CtD(?y, asthma)")


def measure_fb15k237(data, scratch):
    measure_first_answers("FB15k-237", data / "FB15k-237.tar.gz", [], scratch)


def measure_monarch(data, scratch):
    """The graph is cached, but each question is new."""
    graph = ["--graph", data / "eds_marfan_kg.tar.gz"]
    for name, *arguments in (
        ("reading", "schema"),
        ("schema", "schema"),
        ("find", "find", "MFS"),
        ("facts", "facts", "Marfan syndrome"),
        ("doubts, the first time", "doubts"),
        ("doubts", "doubts"),
        ("a closure", "ask", '?d : has_phenotype(?d, ?p) & subclass_of*(?p, "Aortic aneurysm")'),
        ("pairs", "ask", "?g, ?d : causes(?g, ?d) & has_phenotype(?d, Arachnodactyly)", "--new"),
        ("yes or no", "ask", 'causes(COL1A1, "Marfan syndrome")'),
        ("SPARQL", "ask", "SELECT ?y { ?y biolink:subclass_of+ HP:0004942 }"),
        ("a page", "ask", '?p : has_phenotype("Marfan syndrome", ?p)', "--new", "--html", scratch / "page.html"),
    ):
        report(f"Monarch, {name}", run_command, [[*arguments, *graph]])


def measure_hops(data, scratch):
    model = openworld.from_graph(data / "FB15k-237.tar.gz")
    texts = make_path_questions(model.graph, 3, 51)
    model.ask(texts[0])
    report("Python, three hops, the first 50 questions", model.ask, texts[1:])
    asked = {relation for text in texts for relation in list_directed_relations(model, text)}
    others = make_path_questions(model.graph, 3, 300, seed=1)
    warm = [text for text in others if asked.issuperset(list_directed_relations(model, text))][:50]
    report("Python, three hops, new questions on relations that are mined", model.ask, warm)
    report("Python, three hops, explained", lambda text: model.ask(text, explain=True, new=True), warm[:10])


def list_directed_relations(model, text):
    """The relations of a path question, each with whether it is walked backwards."""
    question = parse_question(text)
    order = [Anchor(0), Variable("x1"), Variable("x2"), Variable("y")]
    return [
        (question.names.relations[atom.relation], order.index(atom.head) > order.index(atom.tail))
        for atom in collect_atoms(question.formula.body)
    ]


def measure_tuples(data, scratch):
    model = openworld.from_graph(data / "FB15k-237.tar.gz")
    model.ask(make_path_questions(model.graph, 1, 1)[0])
    pairs = [text.replace("?y :", "?x1, ?y :") for text in make_path_questions(model.graph, 2, 10, seed=2)]
    report("Python, new pairs, from a constant", lambda text: model.ask(text, new=True), pairs)
    relations = np.random.default_rng(0).choice(model.graph.relations["key"].to_pylist(), 10, replace=False)
    pairs = [f"?x, ?y : {quote_name(str(relation))}(?x, ?y)" for relation in relations]
    report("Python, new pairs, of a whole relation", lambda text: model.ask(text, new=True), pairs)


def measure_trained(directory):
    model = openworld.load(directory)
    texts = make_path_questions(model.graph, 3, 51)
    report("Shell, three hops", run_command, [["ask", "--model", directory, text] for text in texts[:5]])
    model.ask(texts[0])
    report("Python, three hops", model.ask, texts[1:])
    report("Python, three hops, explained", lambda text: model.ask(text, explain=True, new=True), texts[1:21])


if __name__ == "__main__":
    directory, parts = (
        Path(sys.argv[1]),
        {
            "hetionet": measure_hetionet,
            "fb15k237": measure_fb15k237,
            "monarch": measure_monarch,
            "hops": measure_hops,
            "tuples": measure_tuples,
        },
    )
    if (directory / "graph").is_dir():
        sys.exit(measure_trained(directory))
    openworld.from_graph("umls").ask("?y : causes(virus, ?y)", explain=True)  # compiles the kernels
    for part in sys.argv[2:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["XDG_CACHE_HOME"] = scratch
            parts[part](directory, Path(scratch))
