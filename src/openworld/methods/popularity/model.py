"""This baseline ignores a query's anchors. A method that does not outperform it has not learned the graph."""

from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from openworld.logic.formula import Formula, collect_positive_atoms
from openworld.methods.base import Context, Method
from openworld.queries.batch import QueryBatch
from openworld.settings import Settings


class Popularity(Method):
    """This method scores y by Σ log(1 + y's in-degree in the relation), over the positive atoms that contain y."""

    takes_new_facts: ClassVar[bool] = True
    takes_new_entities: ClassVar[bool] = True
    takes_new_relations: ClassVar[bool] = True

    def __init__(self, settings: Settings, context: Context) -> None:
        super().__init__(settings, context)
        edges = context.edges
        counts = np.zeros((edges.relation_count, edges.entity_count), np.float32)
        counts[edges.row_relation ^ 1, edges.get_row_heads()] = np.diff(edges.first_edge)
        self.counts = torch.from_numpy(counts).to(context.device)

    @classmethod
    def supports(cls, formula: Formula) -> bool:
        return True

    def score_all(self, batch: QueryBatch) -> Tensor:
        # One logarithm of a product, so that equal totals tie exactly: 2 · 6 and 3 · 4.
        product = self.counts.new_ones(len(batch), self.context.entity_count, dtype=torch.float64)
        for atom in collect_positive_atoms(batch.formula.body):
            if batch.formula.answer in (atom.head, atom.tail):
                inverse = int(atom.tail != batch.formula.answer)
                product *= 1 + self.counts[batch.relations[:, atom.relation] ^ inverse]
        return product.log_().float()
