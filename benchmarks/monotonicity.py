"""Count the two-hop questions in which a further condition raises a score of `instant`, and time the questions.

python benchmarks/monotonicity.py codex-s fb15k237 hetionet/edges-core8.tsv [--count 300]

A question follows two random known edges. Its condition is a third edge of the intermediate entity, or in every other
question the negation of an edge of another value of that variable.
"""

import argparse
import time

import numpy as np

import openworld
from openworld.logic.text import quote_name

RELATIVE_TOLERANCE = 1e-5


def make_question_pairs(session, count, seed=0):
    """Return `count` pairs of a question and that question with a further condition."""
    rng, triples = np.random.default_rng(seed), session.known.edges.triples()
    entities, relations = (
        [quote_name(key) for key in table["key"].to_pylist()]
        for table in (session.graph.entities, session.graph.relations)
    )

    def format_atom(head, relation, tail):
        return f"{relations[relation // 2]}({', '.join((tail, head) if relation % 2 else (head, tail))})"

    def sample_edge(head):
        return triples[rng.integers(*triples[:, 0].searchsorted([head, head + 1]))]

    pairs = []
    for index, (anchor, relation, witness) in enumerate(rng.choice(triples, count)):
        atoms = format_atom(entities[anchor], relation, "?x"), format_atom("?x", sample_edge(witness)[1], "?y")
        is_negated = index % 2 == 1
        source = rng.choice(session.known.get_neighbors(anchor, relation)) if is_negated else witness
        _, condition_relation, constant = sample_edge(source)
        question = f"?y : {' & '.join(atoms)}"
        condition = "!" * is_negated + format_atom("?x", condition_relation, entities[constant])
        pairs.append((question, f"{question} & {condition}"))
    return pairs


def measure_graph(source, count):
    session, increases, seconds = openworld.from_graph(source), [], []
    for pair in make_question_pairs(session, count):
        start_time = time.process_time()
        before, after = (session.ask(text, top=session.graph.entity_count).set_index("key").score for text in pair)
        seconds.append(time.process_time() - start_time)
        limits = before.reindex(after.index, fill_value=0) * (1 + RELATIVE_TOLERANCE)
        increases.append((after - limits).to_numpy().max(initial=0))
    print(
        f"{source}: a score rose in {np.count_nonzero(increases)} of {count} questions, by at most "
        f"{max(increases):.3f}. CPU seconds for a pair: median {np.median(seconds):.2f}, maximum {max(seconds):.2f}.",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("sources", nargs="+")
    parser.add_argument("--count", type=int, default=300)
    arguments = parser.parse_args()
    for graph_source in arguments.sources:
        measure_graph(graph_source, arguments.count)
