"""Solve one query exactly on the known edges, and give each answer the total weight of its witnesses."""

from collections.abc import Collection, Iterator

import torch
from torch import Tensor

from openworld.graph.device_adjacency import DeviceAdjacency
from openworld.logic.formula import Exists, Variable
from openworld.logic.tnorms import Logic
from openworld.search.bindings import Assignments, BindingFrame
from openworld.search.edge_scorers import EdgeScorer
from openworld.search.joins import JoinStep
from openworld.search.score_cache import EdgeScoreCache
from openworld.search.settings import SolverOptions
from openworld.search.solver import Solver

MAX_WITNESS_WEIGHT = 1e18  # its square still fits a float
WORKING_BYTES = 2**28
COUNTING_LOGIC = Logic(
    lambda a, b: (a * b).clamp_max(MAX_WITNESS_WEIGHT), lambda a, b: (a + b).clamp_max(MAX_WITNESS_WEIGHT)
)


class KnownEdgeScorer(EdgeScorer):
    """This scorer gives every unknown edge the truth 0."""

    def predict_truths(self, heads: Tensor, relations: Tensor) -> Tensor:
        return torch.zeros(len(heads), self.facts.entity_count, device=self.facts.device)

    def get_top_k_tails(self, heads: Tensor, relations: Tensor, count: int) -> tuple[Tensor, Tensor]:
        return torch.zeros(len(heads), count, device=heads.device), heads.new_zeros(len(heads), count)


class ExactSolver(Solver):
    """This solver scores at least 1 for an answer that the known edges prove, and 0 otherwise.

    It sums over the witnesses. An entity has the weight 1 / log(2 + degree), as in Adamic and Adar's index (2003),
    scaled so that the entity of the highest degree has the weight 1.

    Args:
        facts: The known edges.
        witness_weights: [entities], from `compute_witness_weights`.
        unweighted_variables: The variables whose values are answers, not witnesses.
    """

    predicts_edges = False

    def __init__(
        self, facts: DeviceAdjacency, witness_weights: Tensor, unweighted_variables: Collection[Variable] = ()
    ) -> None:
        super().__init__(EdgeScoreCache(KnownEdgeScorer(facts), 1, 2**20), SolverOptions(), WORKING_BYTES)
        self.logic = COUNTING_LOGIC
        self.witness_weights = witness_weights
        self.unweighted_variables = unweighted_variables

    def negate(self, truths: Tensor) -> Tensor:
        return (truths == 0).float()

    def combine_witnesses(self, node: Exists, target: Variable, frame: BindingFrame, total: Tensor) -> Tensor:
        for row, _, tail, truth in self.iter_contributions(node, target, frame):
            if tail is None:
                total.index_add_(0, row, truth.expand(-1, total.shape[1]))
            else:
                total.view(-1).index_add_(0, row * total.shape[1] + tail, truth)
        return total.clamp_max_(MAX_WITNESS_WEIGHT)

    def prune_cycle_assignments(self, passes: Iterator[Assignments]) -> list[Assignments]:
        parts = [assignments.select_rows(assignments.truth.nonzero()[:, 0]) for assignments in passes]
        return [Assignments.concatenate(parts)] if parts else []

    def extend(self, table: Assignments, in_beam: Tensor, step: JoinStep, frame: BindingFrame) -> Iterator[Assignments]:
        if (start := step.links[0].start) not in self.unweighted_variables:
            table = table._replace(truth=self.logic.t_norm(table.truth, self.witness_weights[table.values[start]]))
        return super().extend(table, torch.zeros_like(in_beam), step, frame)


def compute_witness_weights(edge_counts: Tensor) -> Tensor:
    """Return each entity's weight, 1 / log(2 + `edge_counts`), scaled so that the minimum is 1."""
    logarithms = (2 + edge_counts.float()).log()
    return (logarithms.max() / logarithms).clamp_min(1)
