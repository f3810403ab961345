"""Lists the caveats that limit how a model's metrics compare with others'. Every table format includes them."""

from openworld.artifacts.loading import Dataset, Run, group_by_label
from openworld.logic.shapes import BETAE_TRAINING_SHAPES
from openworld.settings import PRETRAINING_CAVEAT_PREFIX
lazy from openworld.artifacts.pretraining_overlap import find_stored_graph_overlaps

VALIDATION_OBSERVED_CAVEAT = "sees the validation edges as facts"


def find_predictor_run(dataset: Dataset, run: Run) -> Run | None:
    """Return the run of the link predictor in `dataset` that `run` uses, or None."""
    return next(
        (predictor for predictor in dataset.predictors if predictor.model["fingerprint"] == run.model.get("predictor")),
        None,
    )


def _get_declared_caveats(dataset: Dataset, run: Run) -> list[str]:
    """Return the caveats in the record of `run`. One on pretraining is kept only if it applies to `dataset`."""
    caveats = ["fitted on the validation edges"] if run.model.get("fitted_on_validation") else []
    for caveat in run.model.get("caveats", ()):
        if not caveat.startswith(PRETRAINING_CAVEAT_PREFIX):
            caveats.append(caveat)
            continue
        overlaps = find_stored_graph_overlaps(dataset.directory / "graph", dataset.graph["fingerprint"])
        if graph_names := [name for name in overlaps if name in caveat]:
            caveats.append(
                f"not zero-shot: pretrained on facts that this graph shares with {' and '.join(graph_names)}"
            )
    return caveats


def _get_run_caveats(dataset: Dataset, run: Run) -> list[str]:
    caveats = _get_declared_caveats(dataset, run)
    if predictor := find_predictor_run(dataset, run):
        caveats += _get_declared_caveats(dataset, predictor)
    if run.metrics["observed"] != "train":
        caveats.append(VALIDATION_OBSERVED_CAVEAT)
    if extra_shapes := [shape for shape in run.model.get("train_shapes", ()) if shape not in BETAE_TRAINING_SHAPES]:
        caveats.append(f"also trained on {', '.join(extra_shapes)}")
    if run.is_external:
        caveats.append("scored by outside code, whose use of the splits is not checked")
    return caveats


def _format_not_applicable(not_applicable: dict[str, str]) -> dict[str, list[str]]:
    return {label: [reason.removeprefix(f"{label} ")] for label, reason in not_applicable.items()}


def get_method_caveats(dataset: Dataset) -> dict[str, list[str]]:
    """Return each method's caveats in `dataset` by label, over all seeds and including its link predictor's."""
    return {
        label: list(dict.fromkeys(caveat for run in runs for caveat in _get_run_caveats(dataset, run)))
        for label, runs in group_by_label(dataset.methods).items()
    } | _format_not_applicable(dataset.not_applicable)


def get_predictor_caveats(dataset: Dataset) -> dict[str, list[str]]:
    """Return the caveats of each link predictor in `dataset`, by label."""
    declared = {
        label: _get_declared_caveats(dataset, runs[0]) for label, runs in group_by_label(dataset.predictors).items()
    }
    return declared | _format_not_applicable(dataset.predictors_not_applicable)


def is_seed_dependent(dataset: Dataset, run: Run) -> bool:
    """Return whether `run` or its link predictor in `dataset` was trained. External scores are assumed to be."""
    models = filter(None, [run, find_predictor_run(dataset, run)])
    return run.is_external or any(model.history or model.model.get("fitted_on_validation") for model in models)
