"""This module stores the embeddings of sub-queries, for reuse inside larger queries."""

import hashlib
from pathlib import Path

import torch
from torch import Tensor

from openworld.errors import OpenWorldError
from openworld.logic.formula import Anchor
from openworld.logic.trees import Projection, Tree, get_operands
from openworld.methods.tree_executor import TreeMethod
from openworld.queries.batch import QueryBatch
from openworld.training.weights import load_tensors, save_tensors


def _build_subtree_keys(tree: Tree, batch: QueryBatch) -> list[str]:
    """Return `tree` as text for each query of `batch`, with the query's ids substituted."""
    if isinstance(tree, Anchor):
        return list(map(str, batch.anchors[:, tree.slot].tolist()))
    if isinstance(tree, Projection):
        relations = (batch.relations[:, tree.relation] ^ int(tree.inverse)).tolist()
        return [
            f"{source}/{relation}"
            for source, relation in zip(_build_subtree_keys(tree.source, batch), relations, strict=True)
        ]
    operand_keys = zip(*(_build_subtree_keys(operand, batch) for operand in get_operands(tree)), strict=True)
    return [f"{type(tree).__name__}({','.join(parts)})" for parts in operand_keys]


class SubqueryStore:
    """This store holds query embeddings of one trained `method`. PERM stores a union as one mixture."""

    def __init__(self, method: TreeMethod) -> None:
        self.method = method
        self.embeddings: dict[str, Tensor] = {}

    @torch.no_grad()
    def add(self, batch: QueryBatch) -> None:
        """Embed and store each query of `batch`."""
        for tree, sets in zip(self.method.get_branches(batch.formula), self._embed(batch), strict=True):
            self.embeddings.update(zip(_build_subtree_keys(tree, batch), (row.clone() for row in sets), strict=True))

    @torch.no_grad()
    def score(self, batch: QueryBatch) -> Tensor:
        """Return scores [batch, entities], reusing each subtree that is stored for every query of `batch`."""
        return self.method.score_embeddings(self._embed(batch))

    def _embed(self, batch: QueryBatch) -> list[Tensor]:
        cached_embeddings: dict[tuple[int, Tree], Tensor] = {}
        pending = list(self.method.get_branches(batch.formula))
        for tree in pending:
            keys = _build_subtree_keys(tree, batch)
            if all(key in self.embeddings for key in keys):
                cached_embeddings[0, tree] = torch.stack([self.embeddings[key] for key in keys])
            else:
                pending += get_operands(tree)
        return self.method.embed([batch], cached_embeddings)[0]

    def save(self, path: Path) -> None:
        """Write the embeddings to `path`, with a fingerprint of the method's weights."""
        save_tensors(path, self.embeddings, {"fingerprint": self._compute_fingerprint()})

    def load(self, path: Path) -> None:
        """Add the embeddings stored at `path`, which must have been computed with the same weights."""
        embeddings, record = load_tensors(path)
        if record["fingerprint"] != self._compute_fingerprint():
            raise OpenWorldError(
                f"{path} was saved by another model: its fingerprint is {record['fingerprint']}, "
                f"expected {self._compute_fingerprint()}."
            )
        self.embeddings |= {key: value.to(self.method.context.device) for key, value in embeddings.items()}

    def _compute_fingerprint(self) -> str:
        weights = (tensor.cpu().numpy().tobytes() for tensor in self.method.state_dict().values())
        return hashlib.sha256(b"".join(weights)).hexdigest()[:16]
