"""`qto` runs the fuzzy solver on a scaled softmax of a link predictor's scores."""

from torch import Tensor

from openworld.graph.adjacency import Adjacency
from openworld.graph.device_adjacency import DeviceAdjacency
from openworld.methods.search.base import SearchMethod
from openworld.search.edge_scorers import EdgeScorer, SoftmaxEdgeScorer


class UnlinkedEdgeScorer(EdgeScorer):
    """This scorer wraps `base_scorer`, and returns 0 for each pair of entities that any of `edges` links."""

    def __init__(self, base_scorer: EdgeScorer, edges: Adjacency) -> None:
        super().__init__(base_scorer.facts)
        self.base_scorer = base_scorer
        pairs = edges.triples()
        pairs[:, 1] = 0
        self.linked_pairs = DeviceAdjacency(
            Adjacency.from_triples(pairs, edges.entity_count, 2), base_scorer.facts.device
        )

    def predict_truths(self, heads: Tensor, relations: Tensor) -> Tensor:
        truths = self.base_scorer.predict_truths(heads, relations)
        truths[self.linked_pairs.gather_edges(heads, relations.new_zeros(len(heads)))] = 0
        return truths


class QTO(SearchMethod):
    """QTO (Bai et al., 2023) multiplies a softmax over the tails by the number of known tails."""

    def truths(self) -> EdgeScorer:
        scorer = SoftmaxEdgeScorer(
            self.facts, self.predictor, "count", self.settings.threshold, max_truth=0.9999, transposes=False
        )
        return UnlinkedEdgeScorer(scorer, self.context.edges) if self.settings.skip_linked_pairs else scorer
