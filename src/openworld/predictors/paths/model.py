"""Define the `paths` predictor."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional

from openworld.graph.adjacency import Adjacency
from openworld.predictors.base import LinkPredictor
from openworld.predictors.paths.evidence import Evidence, Explainer
from openworld.predictors.paths.feature_extractor import FeatureExtractor
from openworld.predictors.paths.network import PROPOSAL_COLUMN, EdgeNetwork, apply_log_transform
from openworld.predictors.paths.settings import PathsSettings
from openworld.training.trainer import Objective
lazy from openworld.predictors.paths.objective import PathsObjective

WEIGHTS_PATH = Path(__file__).with_name("weights.safetensors")
ROWS_PER_PASS = 512
ROWS_PER_PRODUCT = 32  # so that the network's layers stay in the processor's cache
MAX_LOG_ODDS = 9.0  # only a known edge is certain


class ScoredCandidates(NamedTuple):
    """These are the candidate tails of a chunk of rows, with their log probabilities and proposal scores."""

    rows: Tensor  # indices into the requested rows
    tails: Tensor  # [rows, candidates]
    log_probabilities: Tensor
    candidate_proposals: Tensor
    proposals: np.ndarray | None  # [rows, entities]

    def compute_shifts(self) -> Tensor:
        """Return the offset [rows, 1] from a non-candidate's log proposal to its log probability."""
        log_proposals = self.candidate_proposals.clamp_min(1e-30).log()
        lowest_indices = log_proposals.topk(max(1, self.tails.shape[1] // 4), dim=1, largest=False).indices
        return (self.log_probabilities - log_proposals).gather(1, lowest_indices).mean(dim=1, keepdim=True)


class Paths(LinkPredictor):
    """This predictor counts path rules and neighbor evidence in its graph, and scores them with a small network.

    The rules are those of AnyBURL (Meilicke et al., 2019), with features after the path ranking algorithm (Lao and
    Cohen, 2010). A relation's rules are mined on first use. An edge's probability is that of being true but missing, in
    a graph that lacks a tenth of its edges.

    Args:
        settings: The limits of mining, and whether to fit the network.
        edges: The facts, with their inverses.
    """

    takes_new_facts: ClassVar[bool] = True
    takes_new_entities: ClassVar[bool] = True
    takes_new_relations: ClassVar[bool] = True

    def __init__(self, settings: PathsSettings, edges: Adjacency) -> None:
        super().__init__(settings, edges)
        self.network = EdgeNetwork()
        self.load_state_dict(load_file(WEIGHTS_PATH), assign=True)

    @cached_property
    def feature_extractor(self) -> FeatureExtractor:
        """Return the feature extractor for the bound edges."""
        return FeatureExtractor(self.edges, self.settings.mining)

    @cached_property
    def _explainer(self) -> Explainer:
        return Explainer(self.feature_extractor, torch.get_num_threads())

    def objective(self, valid: Adjacency, seed: int, extra_graphs: Sequence[Adjacency] = ()) -> Objective | None:
        if not (self.settings.fit or extra_graphs):
            return None
        return PathsObjective(self, self.network, [self.edges, *extra_graphs], valid, seed)

    @torch.no_grad()
    def score_candidates(self, heads: Tensor, relations: Tensor, *, dense: bool) -> Iterator[ScoredCandidates]:
        """Yield the scored candidates of `heads` and `relations` [rows] in chunks, ordered by relation.

        With `dense`, a chunk also has the proposals of all entities.
        """
        for rows in relations.argsort(stable=True).split(ROWS_PER_PASS):
            proposals = np.empty((len(rows), self.edges.entity_count), np.float32) if dense else None
            ids = heads[rows].cpu().numpy(), relations[rows].cpu().numpy()
            extracted = self.feature_extractor.extract_features(*ids, proposals, torch.get_num_threads())
            tails, row_features, pair_features = (torch.from_numpy(part).to(heads.device) for part in extracted)
            candidate_proposals = pair_features[..., PROPOSAL_COLUMN].clone()
            parts = zip(row_features.split(ROWS_PER_PRODUCT), pair_features.split(ROWS_PER_PRODUCT), strict=True)
            log_odds = torch.cat([self.network(*map(apply_log_transform, part))[1] for part in parts])
            log_probabilities = functional.logsigmoid(log_odds.clamp_max_(MAX_LOG_ODDS))
            yield ScoredCandidates(rows, tails.long(), log_probabilities, candidate_proposals, proposals)

    def get_top_k_tails(self, heads: Tensor, relations: Tensor) -> tuple[Tensor, Tensor]:
        """Return probabilities and tails [rows, candidates] for `heads` and `relations`. A known edge gets 0."""
        probabilities = torch.empty(len(heads), self.feature_extractor.candidate_count, device=heads.device)
        tails = torch.empty_like(probabilities, dtype=torch.long)
        for chunk in self.score_candidates(heads, relations, dense=False):
            probabilities[chunk.rows], tails[chunk.rows] = (
                chunk.log_probabilities.exp() * (chunk.candidate_proposals > 0),
                chunk.tails,
            )
        return probabilities, tails

    def tail_scores(self, heads: Tensor, relations: Tensor) -> Tensor:
        """Return log probabilities [rows, entities] for `heads` and `relations`. A known edge gets 0.

        Non-candidates are ordered by their proposals, on the scale of the candidates with the lowest proposals.
        """
        scores = torch.empty(len(heads), self.edges.entity_count, device=heads.device)
        for chunk in self.score_candidates(heads, relations, dense=True):
            chunk_scores = torch.from_numpy(chunk.proposals).to(heads.device)
            is_known = chunk_scores < 0
            chunk_scores.abs_().log_().add_(chunk.compute_shifts()).scatter_(1, chunk.tails, chunk.log_probabilities)
            scores[chunk.rows] = chunk_scores.masked_fill_(is_known, 0)
        return scores

    def score_known_tails(self, head: int, relation: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the known tails of (`head`, `relation`) and their proposal scores, which only serve to rank them."""
        proposals = np.empty((1, self.edges.entity_count), np.float32)
        self.feature_extractor.extract_features(np.array([head]), np.array([relation]), proposals)
        tails = np.flatnonzero(proposals[0] < 0)
        return tails, -proposals[0, tails]

    def find_evidence(self, head: int, relation: int, tail: int, count: int = 3) -> list[Evidence]:
        """Return at most `count` rules that imply `relation`(`head`, `tail`), in descending order of confidence.

        The list is empty if the edge's score comes from the tail's prior alone.
        """
        return self._explainer.find_evidence(int(head), int(relation), int(tail), count)
