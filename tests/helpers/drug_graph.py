"""The generated drug graph as files, with a query and the command-line arguments that read it."""

from helpers.builders import make_drug_graph

TREATS = "?y : CtD(?y, hypertension)"
EDGES = [tuple(line.split("\t")) for line in make_drug_graph()[0].splitlines()[1:]]
GRAPH = ["--graph", "edges.tsv", "--names", "nodes.tsv"]


def write_edges(path, edges):
    path.write_text("head\trelation\ttail\n" + "".join("\t".join(edge) + "\n" for edge in edges))
    return path


def write_drug_graph(directory):
    """Write the files that `GRAPH` names to `directory`."""
    for name, text in zip(("edges.tsv", "nodes.tsv"), make_drug_graph(), strict=True):
        (directory / name).write_text(text)
