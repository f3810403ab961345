"""Explain a predicted edge by the rules that imply it, each with a grounded path and exact statistics."""

from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np

from openworld.predictors.paths.feature_extractor import FeatureExtractor, Workspace
from openworld.predictors.paths.mining import CONFIDENCE_PSEUDOCOUNT
from openworld.predictors.paths.rule_traversal import (
    COUNTS_DTYPE,
    PATH_ENTITY_FIELDS,
    PathBuffer,
    Trie,
    decode_rule_body,
    traverse_rule_bodies,
)
from openworld.queries.ragged import Ragged
from openworld.utils.parallel import map_parallel

MAX_COUNTED_PATHS = 3_000_000  # for one rule's statistics; beyond this, they cover a sample of the starts
STATISTICS_CACHE_SIZE = 4096
MAX_THREADS = 4  # each allocates its own PathBuffer


class Evidence(NamedTuple):
    """This is one rule that implies an edge r(h, t). It is correct for `confirmed` of its `pairs`.

    - `path`: `relations` lead from h over `entities` to t. The pairs are all (x, y) that such a path of distinct
      entities joins, and they are confirmed by r(x, y). Where those are too many to list, `counted_starts` holds
      the x whose pairs were counted, a sample of the `starts` entities that have the first relation.
    - `head`: s(h, c), given as entities (h, c) and relations (s,). The pairs are (x, t) for all x with s(x, c).
    - `tail`: s(t, c), given as entities (t, c) and relations (s,). The pairs are (h, y) for all y with s(y, c).
    """

    kind: Literal["path", "head", "tail"]
    entities: tuple[int, ...]
    relations: tuple[int, ...]
    confirmed: int
    pairs: int
    starts: int
    counted_starts: tuple[int, ...] | None = None

    @property
    def confidence(self) -> float:
        """Return the fraction of confirmed pairs, smoothed by `CONFIDENCE_PSEUDOCOUNT`."""
        return self.confirmed / (self.pairs + CONFIDENCE_PSEUDOCOUNT)


class RuleStatistics(NamedTuple):
    """These are the counts of one path rule, with the meanings that they have in `Evidence`."""

    confirmed: int
    pairs: int
    starts: int
    counted_starts: tuple[int, ...] | None


class Explainer:
    """Find the evidence for edges among the rules of `feature_extractor`, with at most `threads` threads."""

    def __init__(self, feature_extractor: FeatureExtractor, threads: int) -> None:
        self.thread_count = min(threads, MAX_THREADS)
        self.feature_extractor = feature_extractor
        self.graph = feature_extractor.graph
        self.get_rule_statistics = lru_cache(STATISTICS_CACHE_SIZE)(self._compute_rule_statistics)

    def find_evidence(self, head: int, relation: int, tail: int, count: int) -> list[Evidence]:
        """Return at most `count` rules that imply `relation`(`head`, `tail`), in descending order of confidence.

        The best path rule is always included, because it shows how the two entities are connected.
        """
        with self.feature_extractor.acquire_workspace() as workspace:
            path_evidence = sorted(
                self._find_path_evidence(head, relation, tail, count, workspace),
                key=lambda evidence: -evidence.confidence,
            )
        feature_evidence = self._find_neighbor_feature_evidence(
            "head", head, relation ^ 1, tail
        ) + self._find_neighbor_feature_evidence("tail", tail, relation, head)
        remaining = sorted(path_evidence[1:] + feature_evidence, key=lambda evidence: -evidence.confidence)
        return sorted((path_evidence[:1] + remaining)[:count], key=lambda evidence: -evidence.confidence)

    def _find_path_evidence(
        self, head: int, relation: int, tail: int, count: int, workspace: Workspace
    ) -> list[Evidence]:
        rule_set, path_buffer = self.feature_extractor.get_rule_set(relation), workspace.path_buffer
        firing_count = self.feature_extractor.traverse_rules(head, relation, workspace)
        first_paths = path_buffer.firings["first_path"][: firing_count + 1]
        path_indices = 1 + np.flatnonzero(path_buffer.paths["entity"][1 : first_paths[-1]] == tail)
        nodes = path_buffer.firings["node"][first_paths.searchsorted(path_indices, "right") - 1]
        strengths = rule_set.strengths[nodes]
        rule_scores = strengths["confidence"] * strengths["overall_confidence"]
        # Each rule is grounded by its path through the entities of lowest degree, which is the most specific.
        best_paths: dict[int, int] = {}
        for position in np.lexsort((-path_buffer.paths["weight"][path_indices], -rule_scores)):
            if rule_scores[position] > 0:
                best_paths.setdefault(int(rule_set.trie.codes[nodes[position]]), path_indices[position])
        path_evidence = []
        for code, path in list(best_paths.items())[:count]:
            body = decode_rule_body(code, self.graph.relation_count)
            entities = head, *(int(path_buffer.paths[path][name]) for name in reversed(PATH_ENTITY_FIELDS[: len(body)]))
            if (statistics := self.get_rule_statistics(relation, code)).confirmed:
                path_evidence.append(Evidence("path", entities, body, *statistics))
        return path_evidence

    def _compute_rule_statistics(self, relation: int, code: int) -> RuleStatistics:
        graph, body = self.graph, decode_rule_body(code, self.graph.relation_count)
        path_bounds = np.ones(graph.entity_count)  # from each entity, a bound on the paths and their prefixes
        for step in reversed(body):
            rows = graph.get_relation_rows(step)
            tails = Ragged(graph.edges.first_edge, graph.edges.tails).select_rows(rows)
            path_bounds = 1 + np.bincount(
                graph.row_heads[rows][tails.rows], path_bounds[tails.values], graph.entity_count
            )
        starts = np.random.default_rng(0).permutation(graph.row_heads[graph.get_relation_rows(body[0])])
        counted_starts = starts
        if path_bounds[starts].sum() > MAX_COUNTED_PATHS:
            counted_starts = starts[path_bounds[starts] <= MAX_COUNTED_PATHS]
            counted_starts = counted_starts[path_bounds[counted_starts].cumsum() <= MAX_COUNTED_PATHS]
        width = int(path_bounds[counted_starts].max(initial=1))
        trie = Trie.from_codes(np.array([code]), graph.relation_count)
        head_rows, tail_counts = (
            self.feature_extractor.get_domain_statistics(relation).row,
            self.feature_extractor.get_domain_statistics(relation ^ 1).degree,
        )

        def count_hits_and_pairs(chunk: np.ndarray) -> tuple[int, int]:
            path_buffer = PathBuffer.allocate(graph.entity_count, graph.relation_count, len(trie.codes), width)
            counts = np.zeros(len(trie.codes), COUNTS_DTYPE)
            traverse_rule_bodies(graph.index, trie, chunk, head_rows, tail_counts, width, width, path_buffer, counts)
            return int(counts[-1]["hits"]), int(counts[-1]["pairs"])

        parts = map_parallel(count_hits_and_pairs, np.array_split(counted_starts, self.thread_count), self.thread_count)
        hits, pairs = map(sum, zip(*parts, strict=True))
        sample = tuple(sorted(counted_starts.tolist())) if len(counted_starts) < len(starts) else None
        return RuleStatistics(hits, pairs, len(starts), sample)

    def _find_neighbor_feature_evidence(
        self, kind: Literal["head", "tail"], entity: int, relation: int, other_entity: int
    ) -> list[Evidence]:
        """Return the neighbor feature of `entity` that best predicts the tails of (`other_entity`, `relation`)."""
        graph, row = self.graph, self.feature_extractor.get_domain_statistics(relation).row[other_entity]
        if row < 0:
            return []
        feature_rows = graph.neighbor_features[[entity]].indices
        feature_rows = feature_rows[feature_rows != row]
        hits = np.bincount(graph.neighbor_features[graph.get_row_tails(row)].indices, minlength=len(graph.row_sizes))[
            feature_rows
        ]
        rule_scores = hits / (graph.row_sizes[feature_rows] + CONFIDENCE_PSEUDOCOUNT) * (hits > 1)
        if not rule_scores.any():
            return []
        feature_row, confirmed = feature_rows[rule_scores.argmax()], int(hits[rule_scores.argmax()])
        entities, relations = (
            (entity, int(graph.row_heads[feature_row])),
            (int(graph.edges.row_relation[feature_row]) ^ 1,),
        )
        return [
            Evidence(
                kind,
                entities,
                relations,
                confirmed,
                int(graph.row_sizes[feature_row]),
                int(graph.row_sizes[feature_row]),
            )
        ]
