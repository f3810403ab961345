"""This module tunes the settings of any search method on validation queries."""

import itertools
import logging
from collections.abc import Sequence

import numpy as np

from openworld.evaluation.evaluator import compute_mean_mrr
from openworld.evaluation.ranks import Ranker
from openworld.methods.base import Method
from openworld.methods.search.settings import TunedSettings
from openworld.queries.query_set import EvaluationQueries
from openworld.settings import SettingsDict
from openworld.utils import progress
from openworld.utils.serialization import Record

logger = logging.getLogger(__name__)


def tune_settings(
    method: Method, name: str, query_sets: Sequence[EvaluationQueries], keys: Sequence[str]
) -> list[Record]:
    """Search the grid one key at a time, assign the best settings to `method`, and return the trials.

    Args:
        method: The method to tune.
        name: The method's name in messages.
        query_sets: The validation queries of each shape.
        keys: The keys of the grid to tune.
    """
    ranker = Ranker(method.score, name, method.context.entity_count, method.context.device)
    mrr_cache: dict[tuple[str, str], float] = {}

    def compute_mrr(queries: EvaluationQueries) -> float:
        key = queries.shape, method.settings.model_dump_json(exclude=method.settings.get_inactive_keys(queries.formula))
        if key not in mrr_cache:
            mrr_cache[key] = compute_mean_mrr(ranker, [queries])
        return mrr_cache[key]

    trials: list[Record] = []
    rounds = _build_tuning_rounds(method.settings, keys)
    with progress.track_progress("setting", sum(map(len, rounds))) as task:
        for choices in rounds:
            mrr_values = []
            for choice in choices:
                method.settings = method.settings.model_copy(update=choice)
                mrr_values.append(float(np.mean([compute_mrr(queries) for queries in query_sets])))
                trials.append({"settings": choice, "mrr": mrr_values[-1]})
                logger.info("%s: %s, MRR %.4f", name, choice, mrr_values[-1])
                task.validation = max(trial["mrr"] for trial in trials)
                task.advance()
            method.settings = method.settings.model_copy(update=choices[int(np.argmax(mrr_values))])
    return trials


def _build_tuning_rounds(settings: TunedSettings, keys: Sequence[str]) -> list[list[SettingsDict]]:
    """Return the candidate values of `keys` for each round. The current values come first, so they win ties."""
    joint_keys = tuple(key for key in keys if key in settings.tuned_together)
    groups = dict.fromkeys(joint_keys if key in joint_keys else (key,) for key in keys)
    values = {key: dict.fromkeys([getattr(settings, key), *settings.grid[key]]) for key in keys}
    return [
        [dict(zip(group, choice, strict=True)) for choice in itertools.product(*(values[key] for key in group))]
        for group in groups
    ]
