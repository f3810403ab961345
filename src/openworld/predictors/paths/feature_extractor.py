"""Extract the candidate tails of (head, relation) rows and their features. Rules are mined on demand."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from openworld.graph.adjacency import Adjacency
from openworld.nn.top_k import select_top_k_indices
from openworld.predictors.paths import features
from openworld.predictors.paths.bidirectional_search import PathSearchBuffer
from openworld.predictors.paths.candidates import (
    clear_rows,
    compare_tails,
    compute_endpoint_features,
    compute_proposals,
)
from openworld.predictors.paths.feature_kernels import (
    FeatureAccumulator,
    accumulate_incident_relation_votes,
    accumulate_neighbor_votes,
    accumulate_rule_features,
    accumulate_tail_neighbor_features,
    accumulate_walk_features,
)
from openworld.predictors.paths.index import IndexedGraph
from openworld.predictors.paths.mining import PathRules, compute_rule_strengths, mine_rules
from openworld.predictors.paths.relation_statistics import (
    RelationDomainStatistics,
    compute_domain_statistics,
    estimate_domain_statistics_bytes,
)
from openworld.predictors.paths.rule_traversal import COUNTS_DTYPE, PathBuffer, Trie, traverse_rule_bodies
from openworld.predictors.paths.settings import MiningSettings
from openworld.utils.jit import to_unstructured
from openworld.utils.parallel import map_parallel

PROFILE_CACHE_BYTES = 2**29
PRIOR_WEIGHT = 0.3  # of a tail's fraction of the relation's missing edges, in its proposal
ROWS_PER_TASK = 8


class CandidateFeatures(NamedTuple):
    """These arrays hold the candidate tails of each row, and the network's input features."""

    tails: np.ndarray  # [rows, candidates]
    row_features: np.ndarray  # [rows, ROW_FEATURES]
    pair_features: np.ndarray  # [rows, candidates, PAIR_FEATURES]


class ScoreMixture(NamedTuple):
    """A mixture selects each row's candidates by another model's probabilities plus the normalised proposals.

    Each of the two distributions sums to 1 over a row's unknown tails.
    """

    tails: np.ndarray  # [rows, shortlist]: the other model's best tails. Any other tail has the probability 0.
    probabilities: np.ndarray  # [rows, shortlist]: its probabilities of them
    # Outputs:
    totals: np.ndarray  # [rows]: the divisor that normalises the proposals
    rule_tails: np.ndarray  # [rows, shortlist]: the tails with the best proposals
    rule_probabilities: np.ndarray  # [rows, shortlist]: negative for a known tail


class RuleSet(NamedTuple):
    """A rule set holds one relation's rules, prepared for traversal."""

    trie: Trie
    strengths: np.ndarray  # [nodes] of STRENGTH_DTYPE
    summary: np.ndarray  # the columns of ROW_DTYPE, with the features that all of the relation's rows share
    prior_weight: float
    pairs: np.ndarray  # [edges, 2]: a sample of the relation's edges


class Workspace:
    """A workspace holds the buffers of one thread, sized for `graph` and `settings`."""

    def __init__(self, graph: IndexedGraph, settings: MiningSettings) -> None:
        node_count = settings.bodies * settings.length + 1
        self.path_buffer = PathBuffer.allocate(graph.entity_count, graph.relation_count, node_count, settings.width)
        self.search_buffer = PathSearchBuffer.allocate(
            graph.entity_count, settings.edges, settings.search_width, settings.length
        )
        self.accumulator = FeatureAccumulator.allocate(
            graph.entity_count, graph.relation_count, len(graph.row_sizes), settings.traits
        )
        self.scratch_counts = np.zeros(node_count, COUNTS_DTYPE)
        self.proposals = np.empty(graph.entity_count, np.float32)
        candidate_count = min(settings.candidates, graph.entity_count)
        self.head = np.zeros(1, np.int32)
        self.row, self.candidate_features = (
            np.zeros(1, features.ROW_DTYPE),
            np.zeros(candidate_count, features.CANDIDATE_DTYPE),
        )
        self.endpoint_features = np.zeros(candidate_count + 1, features.ENDPOINT_DTYPE)  # the head, then the candidates
        # Views are made once, since NumPy takes longer to view records than a kernel takes to fill them.
        self.row_columns, self.candidate_columns = (
            to_unstructured(self.row)[0],
            to_unstructured(self.candidate_features),
        )
        self.endpoint_columns, self.accumulated_columns = (
            to_unstructured(self.endpoint_features),
            to_unstructured(self.accumulator.features),
        )

    def clear_evidence(self, entity_count: int, feature_count: int) -> None:
        """Zero the accumulator after a row that reached `entity_count` entities and `feature_count` features."""
        clear_rows(self.accumulated_columns, self.accumulator.active_entities[0, :entity_count])
        self.accumulator.neighbor_feature_counts.put(self.accumulator.active_neighbor_features[:feature_count], 0)
        self.accumulator.incident_relation_counts.fill(0)


class FeatureExtractor:
    """Mine rules from `edges` within the limits of `settings`, and compute the features of candidate edges."""

    def __init__(self, edges: Adjacency, settings: MiningSettings) -> None:
        self.graph = graph = IndexedGraph(edges)
        self.settings = settings
        self.candidate_count = min(settings.candidates, graph.entity_count)
        self.rules: dict[int, PathRules] = {}
        self.get_domain_statistics = lru_cache(max(4, PROFILE_CACHE_BYTES // estimate_domain_statistics_bytes(graph)))(
            partial(compute_domain_statistics, graph)
        )
        self._rule_sets: dict[int, RuleSet] = {}
        self._workspace_pool: list[Workspace] = []

    @contextmanager
    def acquire_workspace(self) -> Iterator[Workspace]:
        """Yield a pooled workspace. After an exception it is discarded, because its buffers are not zeroed."""
        try:
            workspace = self._workspace_pool.pop()
        except IndexError:
            workspace = Workspace(self.graph, self.settings)
        yield workspace
        self._workspace_pool.append(workspace)

    def get_rule_set(self, relation: int) -> RuleSet:
        """Return the rule set of `relation`, and mine it on first use."""
        if relation not in self._rule_sets:
            graph, head_statistics, tail_statistics = (
                self.graph,
                self.get_domain_statistics(relation),
                self.get_domain_statistics(relation ^ 1),
            )
            pairs = graph.sample_edges(relation, self.settings.edges)
            if relation not in self.rules:
                with self.acquire_workspace() as workspace:
                    self.rules[relation] = mine_rules(
                        graph,
                        head_statistics,
                        tail_statistics,
                        pairs,
                        self.settings,
                        workspace.search_buffer,
                        workspace.path_buffer,
                    )
            rules = self.rules[relation]
            trie = Trie.from_codes(rules.codes, graph.relation_count)
            strengths = compute_rule_strengths(rules, trie, head_statistics)
            summary = _compute_relation_summary(graph, head_statistics, tail_statistics, rules)
            summary["best_rule"] = strengths["confidence"].max()
            prior_weight = PRIOR_WEIGHT / (float(tail_statistics.missing_edge_estimates.sum()) + 1)
            self._rule_sets[relation] = RuleSet(trie, strengths, to_unstructured(summary)[0], prior_weight, pairs)
        return self._rule_sets[relation]

    def mine_relations(self, relations: Sequence[int], threads: int) -> None:
        """Build the rule sets of `relations` that are not cached yet, with `threads` threads."""
        map_parallel(self.get_rule_set, list(set(relations) - self._rule_sets.keys()), threads)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the rules that have been mined so far, as named arrays."""
        return {
            f"{name}.{relation}": values
            for relation, rules in self.rules.items()
            for name, values in (
                ("codes", rules.codes),
                ("counts", to_unstructured(rules.counts)),
                ("joined", rules.connected_fractions),
            )
        }

    def load_arrays(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Restore mined rules from `arrays`, which `to_arrays` returned for the same edges and settings."""
        for relation in {name.partition(".")[2] for name in arrays}:
            counts = np.array(arrays[f"counts.{relation}"]).reshape(-1).view(COUNTS_DTYPE)
            codes, connected_fractions = np.array(arrays[f"codes.{relation}"]), np.array(arrays[f"joined.{relation}"])
            self.rules[int(relation)] = PathRules(codes, counts, connected_fractions)

    def traverse_rules(self, head: int, relation: int, workspace: Workspace) -> int:
        """Write the paths of `relation`'s rules from `head` to `workspace.path_buffer`; return the firing count."""
        trie, workspace.head[0] = self.get_rule_set(relation).trie, head
        ends = self.get_domain_statistics(relation).row, self.get_domain_statistics(relation ^ 1).degree
        limits = self.settings.width, self.settings.frontier
        return traverse_rule_bodies(
            self.graph.index, trie, workspace.head, *ends, *limits, workspace.path_buffer, workspace.scratch_counts
        )

    def extract_features(
        self,
        heads: np.ndarray,
        relations: np.ndarray,
        proposals: np.ndarray | None = None,
        threads: int = 1,
        mixture: ScoreMixture | None = None,
    ) -> CandidateFeatures:
        """Return the candidates and features of each row. Rows of one relation should be adjacent.

        Args:
            heads: [rows]: entity ids.
            relations: [rows]: relation ids.
            proposals: [rows, entities]: an optional output for the approximate scores that select the candidates. Those
                of known tails are negated. A known tail is a candidate only if there are too few others, with a
                proposal of 0.
            threads: The number of threads.
            mixture: If given, the candidates are selected by its sums, and sorted by them in descending order.
        """
        tails = np.empty((len(heads), self.candidate_count), np.int32)
        rows = np.empty((len(heads), len(features.ROW_FEATURES)), np.float32)
        pairs = np.empty((*tails.shape, len(features.PAIR_FEATURES)), np.float32)

        def extract_chunk(start: int) -> None:
            with self.acquire_workspace() as workspace:
                for row_index in range(start, min(start + ROWS_PER_TASK, len(heads))):
                    row_proposals = workspace.proposals if proposals is None else proposals[row_index]
                    head, relation = int(heads[row_index]), int(relations[row_index])
                    used_counts = self._gather_evidence(head, relation, workspace, row_proposals)
                    if mixture is None:
                        tails[row_index] = select_top_k_indices(row_proposals, self.candidate_count)
                    else:
                        tails[row_index] = _select_by_mixture(row_proposals, mixture, row_index, self.candidate_count)
                    self._write_features(
                        head,
                        relation,
                        workspace,
                        row_proposals,
                        CandidateFeatures(tails[row_index], rows[row_index], pairs[row_index]),
                    )
                    workspace.clear_evidence(*used_counts)

        self.mine_relations(relations.tolist(), threads)
        map_parallel(extract_chunk, range(0, len(heads), ROWS_PER_TASK), threads)
        return CandidateFeatures(tails, rows, pairs)

    def _gather_evidence(
        self, head: int, relation: int, workspace: Workspace, proposals: np.ndarray
    ) -> tuple[int, int]:
        """Fill the accumulator and `proposals` [entities] for one row. Return the arguments of `clear_evidence`."""
        index, relation_weights, accumulator = (
            self.graph.index,
            self.graph.incident_relation_weights,
            workspace.accumulator,
        )
        rule_set, head_statistics, tail_statistics = (
            self.get_rule_set(relation),
            self.get_domain_statistics(relation),
            self.get_domain_statistics(relation ^ 1),
        )
        head_row, row_features = int(head_statistics.row[head]), workspace.row
        workspace.row_columns[:] = rule_set.summary
        accumulate_rule_features(
            workspace.path_buffer,
            self.traverse_rules(head, relation, workspace),
            rule_set.strengths,
            tail_statistics.degree,
            accumulator,
        )
        accumulate_neighbor_votes(index, head, head_statistics.row, self.settings.traits, accumulator, row_features)
        accumulate_incident_relation_votes(
            index, head, relation, rule_set.pairs, relation_weights, accumulator, row_features
        )
        accumulate_walk_features(index, head, accumulator)
        feature_count = (
            accumulate_tail_neighbor_features(index, head_row, self.settings.traits, accumulator)
            if head_row >= 0
            else 0
        )
        reached_count = compute_proposals(
            tail_statistics.missing_edge_estimates, rule_set.prior_weight, accumulator, proposals, row_features
        )
        if head_row >= 0:
            proposals[self.graph.get_row_tails(head_row)] *= -1
        return reached_count, feature_count

    def _write_features(
        self, head: int, relation: int, workspace: Workspace, proposals: np.ndarray, output: CandidateFeatures
    ) -> None:
        """Write the features of one row and of its candidates, `output.tails`."""
        tails, row_features, pair_features = output
        index, relation_weights, accumulator = (
            self.graph.index,
            self.graph.incident_relation_weights,
            workspace.accumulator,
        )
        head_statistics, tail_statistics = (
            self.get_domain_statistics(relation),
            self.get_domain_statistics(relation ^ 1),
        )
        workspace.candidate_columns.fill(0)
        max_features = self.settings.traits
        compare_tails(
            index,
            head,
            head_statistics.degree,
            tail_statistics,
            relation_weights,
            proposals,
            max_features,
            accumulator,
            tails,
            workspace.candidate_features,
        )
        compute_endpoint_features(index, head_statistics, workspace.head, workspace.endpoint_features[:1])
        compute_endpoint_features(index, tail_statistics, tails, workspace.endpoint_features[1:])
        np.concatenate([workspace.row_columns, workspace.endpoint_columns[0]], out=row_features)
        accumulated = workspace.accumulated_columns.take(tails, axis=0)
        np.concatenate(
            [accumulated, workspace.candidate_columns, workspace.endpoint_columns[1:]], axis=1, out=pair_features
        )


def _select_by_mixture(proposals: np.ndarray, mixture: ScoreMixture, row: int, count: int) -> np.ndarray:
    """Return the `count` tails of one row with the largest sums of probabilities, in descending order."""
    mixture.totals[row] = total = np.maximum(proposals, 0).sum() or 1
    mixture.rule_tails[row] = rule_tails = select_top_k_indices(proposals, mixture.rule_tails.shape[1])
    mixture.rule_probabilities[row] = proposals[rule_tails] / total
    # A tail outside both shortlists has a smaller sum than every one of `rule_tails`.
    tails = np.union1d(rule_tails, mixture.tails[row])
    sums = proposals[tails] / total
    sums[tails.searchsorted(mixture.tails[row])] += mixture.probabilities[row]
    return tails[np.argsort(-sums, kind="stable")[:count]]


def _compute_relation_summary(
    graph: IndexedGraph,
    head_statistics: RelationDomainStatistics,
    tail_statistics: RelationDomainStatistics,
    rules: PathRules,
) -> np.ndarray:
    summary, edge_count = np.zeros(1, features.ROW_DTYPE), float(head_statistics.degree.sum())
    summary["relation_edges"], summary["relation_rules"] = edge_count, len(rules.codes)
    summary["tails_per_head"] = edge_count / max(1, graph.head_counts[head_statistics.relation])
    summary["heads_per_tail"] = edge_count / max(1, graph.head_counts[tail_statistics.relation])
    summary["self_loop_share"] = graph.self_loop_counts[head_statistics.relation] / (edge_count + 1)
    summary["mean_degree"] = len(graph.edges.tails) / max(1, int(np.count_nonzero(graph.degrees)))
    summary["joined_by_one_step"], summary["joined_by_two_steps"], summary["joined_by_three_steps"] = (
        rules.connected_fractions
    )
    summary["single_heads"] = head_statistics.incident_relations["singles"][head_statistics.relation] / (edge_count + 1)
    summary["single_tails"] = tail_statistics.incident_relations["singles"][tail_statistics.relation] / (edge_count + 1)
    summary["tail_concentration"] = (tail_statistics.degree * (tail_statistics.degree - 1)).sum() / (
        edge_count + 1
    ) ** 2
    return summary
