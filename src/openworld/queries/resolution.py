"""Resolves the names in a user's question to ids."""

from collections.abc import Mapping

import numpy as np

from openworld.errors import OpenWorldError
from openworld.graph.name_index import Vocabulary
from openworld.logic.question import Question
from openworld.queries.query_set import QuerySet


def resolve_question(
    question: Question, vocabulary: Vocabulary, entity_lists: Mapping[str, np.ndarray] | None = None
) -> QuerySet:
    """Return `question` as one query, or as one for each id that `entity_lists` gives for a name.

    The other names are resolved in `vocabulary`.
    """
    if len(question.answers) != 1 or question.formula.has_paths:
        raise OpenWorldError("Here a query needs one answer variable, and cannot hold +, *, = or !=.")
    if question.names.literals or question.order or question.offset or question.limit is not None:
        raise OpenWorldError("Here a query cannot hold a literal, ORDER BY, OFFSET or LIMIT.")
    entity_lists = entity_lists or {}
    entity_ids, relation_ids = vocabulary.resolve_names(question, skip=entity_lists)
    count = max(map(len, entity_lists.values()), default=1)
    anchors = np.empty((count, len(question.names.anchors)), np.int32)
    for slot, name in enumerate(question.names.anchors):
        anchors[:, slot] = entity_lists[name] if name in entity_lists else entity_ids[name]
    relations = np.array(relation_ids, np.int32)
    return QuerySet("question", question.formula, anchors, np.tile(relations, (count, 1)))
