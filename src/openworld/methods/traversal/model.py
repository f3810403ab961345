"""This baseline traverses the visible edges and predicts none."""

from typing import ClassVar

import torch
from torch import Tensor

from openworld.logic.formula import Formula
from openworld.methods.base import Method
from openworld.queries.batch import QueryBatch
from openworld.queries.engine import compute_dense_answers
from openworld.queries.query_set import QuerySet


class Traversal(Method):
    """This method scores 1 for the answers on the visible edges, and 0 for other entities."""

    takes_new_facts: ClassVar[bool] = True
    takes_new_entities: ClassVar[bool] = True
    takes_new_relations: ClassVar[bool] = True

    @classmethod
    def supports(cls, formula: Formula) -> bool:
        return True

    def score_all(self, batch: QueryBatch) -> Tensor:
        queries = QuerySet("", batch.formula, batch.anchors.cpu().numpy(), batch.relations.cpu().numpy())
        return torch.from_numpy(compute_dense_answers(queries, self.context.edges)).to(self.context.device).float()
