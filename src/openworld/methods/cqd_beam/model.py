"""`cqd-beam` runs beam search on a link predictor's scores."""

from dataclasses import replace
from typing import ClassVar

import numpy as np

from openworld.graph.adjacency import Adjacency
from openworld.methods.base import Context
from openworld.methods.cqd_beam.settings import CQDBeamSettings
from openworld.methods.search.base import SearchMethod
from openworld.search.edge_scorers import EdgeScorer, SquashedEdgeScorer


class CQDBeam(SearchMethod):
    """CQD-Beam (Arakelyan et al., 2021) searches on the predictor's scores alone, and ignores the known edges."""

    takes_new_facts: ClassVar[bool] = False

    def __init__(self, settings: CQDBeamSettings, context: Context) -> None:
        no_edges = Adjacency.from_triples(np.zeros((0, 3), np.int32), context.entity_count, context.relation_count)
        super().__init__(settings, replace(context, edges=no_edges))

    def truths(self) -> EdgeScorer:
        return SquashedEdgeScorer(self.facts, self.predictor, self.settings.squash)
