"""Define the interface of a link predictor."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

from torch import Tensor

from openworld.errors import OpenWorldError
from openworld.graph.adjacency import Adjacency
from openworld.logic.formula import Formula
from openworld.logic.parser import parse_shape
from openworld.logic.shapes import SHAPES
from openworld.predictors.objective import TailObjective
from openworld.predictors.settings import TrainedPredictorSettings
from openworld.queries.batch import QueryBatch
from openworld.training.model import GraphModel
from openworld.training.step import Objective


class LinkPredictor(GraphModel, ABC):
    """A link predictor scores the tails of (head, relation) pairs. Its learned state is its `state_dict`.

    Args:
        settings: An instance of its `settings_type`.
        edges: The facts that it is bound to, with their inverses.
    """

    def __init__(self, settings: Any, edges: Adjacency) -> None:
        super().__init__(settings)
        self.edges = edges

    @abstractmethod
    def tail_scores(self, heads: Tensor, relations: Tensor) -> Tensor:
        """Return a new tensor of logits [rows, entities] for `heads` and `relations` [rows], on their device.

        Odd relation ids are inverses.
        """

    def head_scores(self, tails: Tensor, relations: Tensor) -> Tensor:
        """Return head logits [rows, entities] for `tails` and `relations`, by default from the inverse relations."""
        return self.tail_scores(tails, relations ^ 1)

    def objective(self, valid: Adjacency, seed: int, extra_graphs: Sequence[Adjacency] = ()) -> Objective | None:
        """Return the objective that the trainer minimises, or None if there is nothing to train.

        The default is a softmax over the tails, if the settings are `TrainedPredictorSettings`.

        Args:
            valid: The validation edges.
            seed: The seed of the objective's sampling.
            extra_graphs: The training edges of the data sets that `settings.get_extra_datasets` names.
        """
        if isinstance(self.settings, TrainedPredictorSettings):
            return TailObjective(self, valid)
        if any(parameter.requires_grad for parameter in self.parameters()):
            raise OpenWorldError(
                f"{type(self).__name__} has weights, but nothing trains them. Give it TrainedPredictorSettings or an "
                "`objective`, or freeze them with requires_grad_."
            )
        return None

    def bind(self, edges: Adjacency) -> Self:
        """Return the predictor bound to `edges`. Learned weights are kept, and derived data is recomputed."""
        self.check_graph(self.edges, edges)
        return self._copy_weights_to(type(self)(self.settings, edges))

    @staticmethod
    def supports(formula: Formula) -> bool:
        """Return whether `formula` is a 1p query, the only shape that a predictor scores."""
        return formula == parse_shape(SHAPES["1p"])

    def score(self, batch: QueryBatch) -> Tensor:
        """Return scores [batch, entities] for a `batch` of 1p queries."""
        return self.tail_scores(batch.anchors[:, 0], batch.relations[:, 0])
