"""Loads trained methods, for both the stages and `qa`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from openworld.artifacts.layout import DERIVED_FILE, WEIGHTS_FILE, get_predictor_directory, get_refit_directory
from openworld.artifacts.migrations import upgrade_settings
from openworld.artifacts.model_files import load_predictor, load_weights
from openworld.artifacts.records import ModelRecord, read_model_record
from openworld.errors import OpenWorldError
from openworld.graph.knowledge_graph import TRAIN, KnowledgeGraph
from openworld.methods.base import Context, Method
from openworld.methods.registry import load_method_registry
from openworld.plugins import ModelSpec
from openworld.training.weights import load_tensors


@dataclass(frozen=True)
class StoredMethod:
    """This class holds the directories of a trained method and its predictor."""

    model: Path
    predictor: Path | None = None
    refit: Path | None = None  # that predictor as trained on all edges, which replaces it
    plugins: Sequence[Path] = ()

    @classmethod
    def from_directory(cls, directory: Path, plugins: Sequence[Path] = (), *, refit: bool = False) -> StoredMethod:
        """Locate the method in `directory`, which is `<dataset>/<method>/seed<k>`.

        `plugins` are the files that may define it. With `refit`, use the predictor that was retrained on all edges, if
        a current one exists.
        """
        record = read_model_record(directory)
        if not record["predictor"]:
            return cls(directory, plugins=plugins)
        predictor = get_predictor_directory(directory.parents[1], record["settings"]["predictor"], record["seed"])
        refit_path = get_refit_directory(predictor)
        is_current = (
            refit
            and (refit_path / WEIGHTS_FILE).exists()
            and read_model_record(refit_path)["base"] == record["predictor"]
        )
        return cls(directory, predictor, refit_path if is_current else None, plugins)

    def get_entry(self, record: ModelRecord) -> ModelSpec[Method]:
        """Return the registry entry of the method that `record` describes."""
        if not (entry := load_method_registry(self.plugins).get(record["method"])):
            raise OpenWorldError(f"{self.model} holds {record['method']}, which needs its plugin, {record['plugin']}.")
        return entry


def load_model(
    stored: StoredMethod, graph: KnowledgeGraph, device: torch.device, facts: Sequence[int] = (TRAIN,)
) -> tuple[Method, ModelRecord]:
    """Load the method in `stored` onto `device`, and return it with its record.

    The method is bound to the splits of `graph` in `facts` if it takes new facts, and otherwise to the training edges.
    """
    tensors, record = load_weights(stored.model, graph)
    entry = stored.get_entry(record)
    settings = entry.settings_type.model_validate(
        upgrade_settings(record["settings"], entry.settings_type.model_fields)
    )
    edges, predictor = graph.adjacency(*(facts if entry.load().takes_new_facts else [TRAIN])), None
    if stored.predictor:
        if read_model_record(stored.predictor)["fingerprint"] != record["predictor"]:
            raise OpenWorldError(
                f"{stored.model} was made with another link predictor than the one beside it. Run the workflow again."
            )
        # Weights that were trained in one predictor's vector space are invalid in another's.
        refit = None if entry.load().has_loss() else stored.refit
        predictor, predictor_record = load_predictor(refit or stored.predictor, graph, device, edges, stored.plugins)
        if refit:
            record["refit"] = predictor_record["fingerprint"]
    method = entry.load()(settings, Context(edges, predictor, device))
    method.load_state_dict(tensors)
    if [*facts] == [TRAIN] and not stored.refit and (derived_path := stored.model / DERIVED_FILE).exists():
        method.load_tables(load_tensors(derived_path)[0])
    return method.to(device).eval(), record
