"""An `EmbeddingMethod` as a plugin: a Transformer encodes the atoms of a query, which need not form a tree."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from openworld.logic.formula import Anchor, Formula, Term
from openworld.logic.query_graph import QueryGraph, build_query_graphs
from openworld.methods.base import Context
from openworld.methods.embedding import EmbeddingMethod
from openworld.methods.settings import EmbeddingSettings
from openworld.predictors.layers import table
from openworld.queries.batch import QueryBatch

MAX_VARIABLES = 8


class SequenceEncoderSettings(EmbeddingSettings):
    dim: int = 32
    """The width of each embedding and token."""


class SequenceEncoder(EmbeddingMethod):
    """Encode each conjunctive query as a sequence with one token per atom."""

    name = "sequence-encoder"
    settings_type = SequenceEncoderSettings

    def __init__(self, settings: SequenceEncoderSettings, context: Context) -> None:
        super().__init__(settings, context)
        dim = settings.dim
        self.entities = table(context.entity_count, dim, 0.3)
        self.relations = table(context.relation_count, dim, 0.3)
        self.variables = table(MAX_VARIABLES, dim, 0.3)  # Row 0 is the answer variable.
        # Each layer maps (head, relation, tail) to a token. Index 1 is for negated atoms.
        self.atom_layers = nn.ModuleList(nn.Linear(3 * dim, dim) for _ in range(2))
        self.encoder = nn.TransformerEncoderLayer(dim, nhead=1, dim_feedforward=4 * dim, dropout=0, batch_first=True)

    @classmethod
    def supports(cls, formula: Formula) -> bool:
        graphs = build_query_graphs(formula)
        return graphs is not None and all(len(graph.variables) <= MAX_VARIABLES for graph in graphs)

    def encode_graph(self, graph: QueryGraph, batch: QueryBatch) -> Tensor:
        """Return the embeddings [batch, dim] of one conjunctive query, filled with the ids of `batch`."""

        def embed_term(term: Term) -> Tensor:
            if isinstance(term, Anchor):
                return self.entities(batch.anchors[:, term.slot])
            return self.variables.weight[graph.variables.index(term)].expand(len(batch), -1)

        tokens = []
        for edge in graph.edges:
            relations = self.relations(batch.relations[:, edge.atom.relation])
            features = torch.cat([embed_term(edge.atom.head), relations, embed_term(edge.atom.tail)], dim=1)
            tokens.append(self.atom_layers[int(edge.negated)](features))
        # There is no positional encoding, because a conjunction is commutative.
        return self.encoder(torch.stack(tokens, dim=1)).mean(dim=1)

    def embed(self, batches: Sequence[QueryBatch]) -> list[list[Tensor]]:
        return [[self.encode_graph(graph, batch) for graph in build_query_graphs(batch.formula)] for batch in batches]

    def entity_vectors(self, ids: Tensor) -> Tensor:
        return self.entities(ids)

    def compare(self, queries: Tensor, entities: Tensor) -> Tensor:
        return queries @ entities.mT
