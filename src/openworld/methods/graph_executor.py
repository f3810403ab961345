"""This module evaluates query graphs in a link predictor's vector space."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from torch import Tensor

from openworld.logic.formula import Anchor, Term
from openworld.logic.query_graph import Edge, QueryGraph
from openworld.methods.embedding import call_batched
from openworld.predictors.embeddings.model import EmbeddingPredictor
from openworld.queries.batch import QueryBatch

NodeVectors = Mapping[Term, Tensor]  # [batch, width] for each node


@dataclass(frozen=True)
class GroundedGraph:
    """A grounded graph is a query graph with the anchors and relations of each query of a batch."""

    graph: QueryGraph
    batch: QueryBatch
    predictor: EmbeddingPredictor

    def get_anchor_vectors(self) -> dict[Term, Tensor]:
        """Return the entity vectors [batch, width] of each anchor node."""
        anchors = (node for node in self.graph.nodes if isinstance(node, Anchor))
        return {node: self.predictor.entities(self.batch.anchors[:, node.slot]) for node in anchors}

    def get_relation_ids(self, edge: Edge) -> Tensor:
        """Return the relation ids [batch] of `edge`."""
        return self.batch.relations[:, edge.atom.relation]

    def get_nodes_within_hops(self, hops: int) -> list[Term]:
        """Return the nodes at most `hops` edges from the answer."""
        reached: set[Term] = {self.graph.answer}
        for _ in range(hops):
            endpoints = [{edge.atom.head, edge.atom.tail} for edge in self.graph.edges]
            reached = reached.union(*(pair for pair in endpoints if pair & reached))
        return [node for node in self.graph.nodes if node in reached]

    def compute_edge_truths(
        self, vectors: NodeVectors, to_truths: Callable[[Tensor, bool], Tensor], *, all_answers: bool = False
    ) -> list[Tensor]:
        """Return each edge's truth value [batch, 1].

        Args:
            vectors: The vectors of the nodes.
            to_truths: Maps an edge's scores, and whether it is negated, to truth values.
            all_answers: Whether edges incident to the answer are scored for every entity, as [batch, entities].
        """
        predictor, answer, edge_truths = self.predictor, self.graph.answer, []
        entities = predictor.entities.weight
        for edge in self.graph.edges:
            head, tail, relations = edge.atom.head, edge.atom.tail, self.get_relation_ids(edge)
            if not all_answers or answer not in (head, tail):
                scores = predictor.compare_pairs(predictor.to_tail(vectors[head], relations), vectors[tail])[:, None]
            elif head == tail:
                scores = predictor.score_self_loops(relations)
            elif tail == answer:
                scores = predictor.compare(predictor.to_tail(vectors[head], relations), entities)
            else:
                scores = predictor.compare(predictor.to_head(vectors[tail], relations), entities)
            edge_truths.append(to_truths(scores, edge.negated))
        return edge_truths


def propagate_messages(
    graphs: Sequence[GroundedGraph],
    states: Sequence[NodeVectors],
    collect: Callable[[Tensor, list[Tensor]], Tensor],
    update: Callable[[Tensor], Tensor],
    *,
    updates_anchors: bool = True,
) -> list[Tensor]:
    """Return each graph's answer vector after as many message passing layers as it has variables.

    A layer runs once for all the graphs, and only on nodes that can still reach the answer.

    Args:
        graphs: The query graphs.
        states: The initial node vectors of each graph.
        collect: Combines a node's vector and its messages.
        update: Maps the output of `collect` to the node's next vector.
        updates_anchors: Whether anchor nodes are updated too.
    """
    predictor = graphs[0].predictor
    vectors = {(index, node): vector for index, state in enumerate(states) for node, vector in state.items()}
    depths = [len(grounded.graph.variables) for grounded in graphs]
    for layer in range(1, max(depths) + 1):
        active = [
            (index, node)
            for index, grounded in enumerate(graphs)
            if layer <= depths[index]
            for node in grounded.get_nodes_within_hops(depths[index] - layer)
            if updates_anchors or not isinstance(node, Anchor)
        ]
        messages: dict[tuple[int, Term], list[Tensor]] = defaultdict(list)
        for compute_message, receiver, sender in (
            (predictor.to_tail, "tail", "head"),
            (predictor.to_head, "head", "tail"),
        ):
            incoming_edges = [
                (index, node, edge)
                for index, node in active
                for edge in graphs[index].graph.edges
                if getattr(edge.atom, receiver) == node
            ]
            calls = [
                (vectors[graph_index, getattr(edge.atom, sender)], graphs[graph_index].get_relation_ids(edge))
                for graph_index, _, edge in incoming_edges
            ]
            for (index, node, edge), message in zip(incoming_edges, call_batched(compute_message, calls), strict=True):
                messages[index, node].append(-message if edge.negated else message)
        collected = [[collect(vectors[key], messages[key])] for key in active]
        vectors.update(zip(active, call_batched(update, collected), strict=True))
    return [vectors[index, grounded.graph.answer] for index, grounded in enumerate(graphs)]
