"""Builds the queries and gold answers of the config's case studies, as ids."""

import logging
from pathlib import Path

import numpy as np

from openworld.artifacts.layout import CASES_FILE
from openworld.config.case_study import HELD_OUT, Case
from openworld.datasets.catalogue import fetch_file, load_gold_lists
from openworld.datasets.gold_lists import read_gold_list
from openworld.errors import OpenWorldError
from openworld.graph.knowledge_graph import TEST, TRAIN, VALID, KnowledgeGraph
from openworld.graph.name_index import Vocabulary
from openworld.logic.parser import parse_question
from openworld.logic.text import format_formula
from openworld.queries import engine
from openworld.queries.resolution import resolve_question
from openworld.utils.hashing import compute_fingerprint
from openworld.utils.serialization import Record, write_json

logger = logging.getLogger(__name__)

MAX_QUERIES = 2000  # per case; if `each` yields more, they are sampled


class _CaseBuilder:
    def __init__(self, graph: KnowledgeGraph) -> None:
        self.vocabulary = Vocabulary(graph)
        self.observed, self.unobserved = graph.adjacency(TRAIN, VALID), graph.adjacency(TRAIN, VALID, TEST)

    def find_subjects(self, case: Case) -> dict[str, np.ndarray]:
        """Return the entities for which the gold query of `case` has a held-out answer, keyed by `case.each`."""
        if not case.each:
            return {}
        all_entity_ids = np.arange(self.observed.entity_count)
        queries = resolve_question(
            parse_question(case.gold_query or case.query), self.vocabulary, {case.each: all_entity_ids}
        )
        subject_chunks = []
        for rows in engine.iter_chunks(len(queries), self.observed):
            all_answers, observed_answers = (
                engine.compute_answer_sets(queries.select_rows(rows), edges)
                for edges in (self.unobserved, self.observed)
            )
            subject_chunks.append(rows[(all_answers & ~observed_answers).any(axis=1)])
        return {case.each: np.sort(np.random.default_rng(0).permutation(np.concatenate(subject_chunks))[:MAX_QUERIES])}

    def build(self, case: Case) -> Record:
        bindings = self.find_subjects(case)

        def compute_answer_mask(text: str, *, observed: bool) -> np.ndarray:
            queries = resolve_question(parse_question(text), self.vocabulary, bindings)
            return engine.compute_dense_answers(queries, self.observed if observed else self.unobserved)

        queries = resolve_question(parse_question(case.query), self.vocabulary, bindings)
        excluded = np.zeros((len(queries), self.observed.entity_count), bool)
        unknown_names: list[str] = []
        if case.gold == HELD_OUT:
            excluded |= compute_answer_mask(case.gold_query or case.query, observed=True)
            gold = compute_answer_mask(case.gold_query or case.query, observed=False)
        else:
            path = (
                fetch_file(**load_gold_lists()[case.gold])
                if case.gold in load_gold_lists()
                else Path(case.gold).expanduser()
            )
            gold_ids, unknown_names = read_gold_list(path, self.vocabulary.entities)
            gold = np.isin(np.arange(self.observed.entity_count), gold_ids)[None]
        if case.exclude:
            excluded |= compute_answer_mask(case.exclude, observed=True)
        gold = gold & ~excluded & (self.vocabulary.get_type_mask(case.type) if case.type else True)
        if not len(rows := np.flatnonzero(gold.any(axis=1))):
            raise OpenWorldError(
                "no gold answer is among the candidates. Check `gold`, `type`, `exclude` and the split."
            )
        return {
            **case.model_dump(exclude={"datasets", "note"}),
            "formula": format_formula(queries.formula),
            "anchors": queries.anchors[rows].tolist(),
            "relations": queries.relations[rows].tolist(),
            "subjects": bindings[case.each][rows].tolist() if case.each else [],
            "gold_answers": [np.flatnonzero(gold[row]).tolist() for row in rows],
            "excluded": [np.flatnonzero(excluded[row]).tolist() for row in rows],
            "not_in_graph": unknown_names,
        }


def build_cases(output: Path, graph: Path, cases: dict[str, Case], dataset: str = "") -> None:
    """Write the queries and gold answers of `cases` on `graph` to `output`. `dataset` is used in error messages."""
    knowledge_graph = KnowledgeGraph.load(graph)
    builder, case_records = _CaseBuilder(knowledge_graph), {}
    for name, case in cases.items():
        try:
            case_records[name] = builder.build(case)
        except OpenWorldError as error:
            raise OpenWorldError(f"cases.{name}, on {dataset}: {error}") from None
        if unknown_names := case_records[name]["not_in_graph"]:
            logger.warning(
                "cases.%s: %d lines of the gold list name no entity, such as %r.",
                name,
                len(unknown_names),
                unknown_names[0],
            )
    write_json(
        output / CASES_FILE,
        {"fingerprint": compute_fingerprint(knowledge_graph.fingerprint, case_records), "cases": case_records},
    )
