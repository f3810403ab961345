"""`cqd-co` optimises variables continuously in a link predictor's vector space."""

import torch
from torch import Tensor

from openworld.logic.formula import Formula, Term
from openworld.logic.fragments import has_query_graphs
from openworld.logic.query_graph import build_query_graphs
from openworld.logic.tnorms import LOGICS
from openworld.methods.base import Context, Method
from openworld.methods.cqd_co.settings import CQDCOSettings
from openworld.methods.graph_executor import GroundedGraph
from openworld.nn.matmul import compute_inner_products
from openworld.queries.batch import QueryBatch
from openworld.utils.work_sizes import get_work_sizes

ADAM_TENSOR_COUNT = 4  # the points, their gradient and its two moments, which share one tile
STEPS_BETWEEN_CHECKS = 10


class CQDCO(Method):
    """CQD-CO (Arakelyan et al., 2021) runs gradient ascent on a vector for each variable.

    Args:
        settings: The domain of the variables, the optimiser, and how a score becomes a truth.
        context: Its link predictor scores the edges.
    """

    start: Tensor

    def __init__(self, settings: CQDCOSettings, context: Context) -> None:
        super().__init__(settings, context)
        # Every query starts from the same point, so that its result does not depend on its batch.
        self.register_buffer("start", 1e-3 * torch.randn(self.embedding_predictor.width))

    @classmethod
    def supports(cls, formula: Formula) -> bool:
        return has_query_graphs(formula)

    def to_truths(self, scores: Tensor, negated: bool) -> Tensor:
        """Map `scores` to truth values in [0, 1], complemented if `negated`."""
        logits = (scores - self.settings.offset) / self.settings.temperature
        return (-logits if negated else logits).sigmoid()

    def to_vectors(self, points: Tensor) -> Tensor:
        """Map the optimised `points` to vectors in the predictor's space.

        Mixtures stay in the convex hull of the entities. Free vectors can leave it, where scores are unreliable.
        """
        if self.settings.variables == "free":
            return points
        entities = self.embedding_predictor.entities.weight
        return compute_inner_products(points.softmax(dim=-1).flatten(0, 1), entities.T).unflatten(0, points.shape[:2])

    @torch.no_grad()
    def score_all(self, batch: QueryBatch) -> Tensor:
        logic = LOGICS[self.settings.logic]
        tile_elements = get_work_sizes(self.context.device).tile_elements
        chunk_size = max(1, tile_elements // (ADAM_TENSOR_COUNT * self.embedding_predictor.width))

        def score_graph(grounded: GroundedGraph) -> Tensor:
            truths = logic.reduce_and(
                grounded.compute_edge_truths(self.optimize_variables(grounded), self.to_truths, all_answers=True)
            )
            return truths.expand(-1, self.context.entity_count)

        graphs = build_query_graphs(batch.formula) or ()
        chunks = (batch[start : start + chunk_size] for start in range(0, len(batch), chunk_size))
        return torch.cat(
            [
                logic.reduce_or(score_graph(GroundedGraph(graph, chunk, self.embedding_predictor)) for graph in graphs)
                for chunk in chunks
            ]
        )

    def optimize_variables(self, grounded: GroundedGraph) -> dict[Term, Tensor]:
        """Return the node vectors of `grounded` after optimising its variables with Adam.

        Adam is elementwise, so queries are independent. Each stops when its loss changes by less than `tolerance`.
        """
        settings, variables, anchors = self.settings, grounded.graph.variables, grounded.get_anchor_vectors()
        if len(variables) == 1:
            return anchors
        if settings.variables == "free":
            starts = torch.stack([self.start.roll(index) for index in range(len(variables))])
        else:
            starts = self.start.new_zeros(len(variables), self.context.entity_count)
        points = starts[:, None].repeat(1, len(grounded.batch), 1)  # [variables, batch, width or entities]
        first_moment, second_moment = torch.zeros_like(points), torch.zeros_like(points)
        previous_loss = torch.full_like(points[0, :, 0], torch.inf)
        is_active = torch.ones_like(previous_loss, dtype=torch.bool)
        for step in range(1, settings.steps + 1):
            with torch.enable_grad():
                leaf_points = points.detach().requires_grad_()
                vectors = self.to_vectors(leaf_points)
                truths = grounded.compute_edge_truths(
                    {**anchors, **dict(zip(variables, vectors, strict=True))}, self.to_truths
                )
                loss = (
                    settings.n3 * self.embedding_predictor.compute_cubed_norms(vectors).mean(dim=0)
                    - LOGICS[settings.logic].reduce_and(truths)[:, 0]
                )
                (gradient,) = torch.autograd.grad(loss.sum(), leaf_points)
            is_active &= (loss - previous_loss).abs() >= settings.tolerance
            previous_loss = loss
            if step % STEPS_BETWEEN_CHECKS == 0 and not is_active.any():
                break
            first_moment.lerp_(gradient, 0.1)
            second_moment.lerp_(gradient.square(), 0.001)
            rate = settings.learning_rate / (1 - 0.9**step) * is_active[:, None]
            points.addcdiv_(first_moment * rate, (second_moment / (1 - 0.999**step)).sqrt_().add_(1e-8), value=-1)
        return {**anchors, **dict(zip(variables, self.to_vectors(points), strict=True))}
