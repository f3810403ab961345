"""Builds the jobs that read a data set, sample its queries and build its case studies."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from openworld.config.case_study import HELD_OUT
from openworld.config.model_config import ModelConfig
from openworld.datasets.catalogue import DATA_DIRECTORY, SPLIT_FILES, find_catalogue_entry, load_gold_lists
from openworld.pipeline.jobs import Job, JobInputs
from openworld.pipeline.stage_table import STAGES
from openworld.utils.serialization import Record
lazy from openworld.pipeline.plan import Plan

METADATA_KEYS = ("also", "megabytes", "predictor", "same_graph")  # of a catalogue entry; they do not define its graph
NAME_KEYS = ("names", "relation_names")  # of a user's graph


class DataJobs:
    """This class builds the data jobs of `plan` for the data set `name`."""

    def __init__(self, plan: Plan, name: str) -> None:
        self.plan = plan
        self.experiment = experiment = plan.experiment
        self.name = name
        self.source = experiment.graphs.get(name)
        self.entry = {} if self.source else find_catalogue_entry(name) or {}

    def _add_job(
        self, stage: str, subject: str, inputs: JobInputs, arguments: Record, *models: ModelConfig, **job_fields: Any
    ) -> Job:
        """Add a job whose title is the stage's title and `subject`, with the data set's name before any comma."""
        action, comma, details = f"{STAGES[stage].title} {subject}".strip().partition(",")
        title = f"{action} on {self.name}{comma}{details}"
        return self.plan.add_job(stage, title, self.name, inputs, arguments, *models, **job_fields)

    def list_source_files(self) -> list[Path]:
        """Return the graph's local source files. A downloaded graph has none."""
        if self.source:
            return self.source.list_input_files()
        return (
            [DATA_DIRECTORY / self.entry["embedded"] / name for name in SPLIT_FILES] if "embedded" in self.entry else []
        )

    @cached_property
    def graph(self) -> Job:
        """Return the job that reads the graph. Its fingerprint omits the files of names, which affect no model."""
        return self._add_graph_job("graph", {}, include_names=False)

    @cached_property
    def named_graph(self) -> Job:
        """Return the job whose graph has the current names and types. Without files of names, that is `graph`."""
        if self.source and self.source.list_input_files() != self.source.list_input_files(include_names=False):
            return self._add_graph_job("names", {"graph": self.graph}, include_names=True)
        return self.graph

    def _add_graph_job(self, stage: str, inputs: JobInputs, *, include_names: bool) -> Job:
        """Add a job that reads the graph. Its fingerprint covers file names and contents, but not directories."""
        if self.source:
            source: Any = self.source.model_dump(exclude_defaults=True)
            identity = _strip_directories(source, () if include_names else NAME_KEYS)
            files = self.source.list_input_files(include_names=include_names)
        else:
            source, files = self.name, self.list_source_files()
            identity = {key: value for key, value in self.entry.items() if key not in METADATA_KEYS}
        arguments = {"source": identity}
        sources = filter(None, (self.source, self.source and self.source.inference))
        if (
            any(graph_source.triples for graph_source in sources)
            or "triples" in self.entry
            or self.experiment.split.entities
        ):
            arguments["split"] = self.experiment.split.model_dump()
        title = f"{STAGES[stage].title} {'of ' if include_names else ''}{self.name}"
        return self.plan.add_job(
            stage, title, self.name, inputs, arguments, files=files, placement={"source": source}, hint="graph"
        )

    @property
    def is_inductive(self) -> bool:
        """Return whether evaluation uses another graph than training."""
        return bool(
            self.experiment.split.entities or "inference" in self.entry or (self.source and self.source.inference)
        )

    def add_queries_job(self, split: str, shapes: Sequence[str], purpose: str = "", count_factor: int = 1) -> Job:
        """Return the job that samples queries.

        Args:
            split: train, valid, test or tune.
            shapes: The names of the shapes.
            purpose: A title suffix, which only queries that are used in training have.
            count_factor: The multiplier of the counts that the config does not set.
        """
        queries, counts = self.experiment.queries, getattr(self.experiment.queries, split)
        inputs = {"graph": self.graph}
        arguments: Record = {
            "split": split,
            "shapes": list(queries.get_shape_texts(shapes).items()),
            "counts": {key: counts[key] for key in shapes if key in counts} if isinstance(counts, dict) else counts,
            "seed": queries.seed,
            **queries.model_dump(include={"max_answers"} if split == "train" else {"max_hard", "max_links"}),
        }
        if count_factor > 1:
            arguments["count_factor"] = count_factor
        if split in ("valid", "test") and not purpose:
            if queries.protocol != "betae":
                arguments["protocol"] = queries.protocol
            if queries.shapes is None and self.source and self.source.betae:
                arguments["whole_folder"] = True
        if purpose and self.is_inductive:
            arguments["for_training"] = True
        placement = {"betae": self.source.betae} if self.source else {"catalogue_name": self.name}
        title, job_fields = f"{split} queries{purpose}", {"placement": placement, "hint": split}
        is_imported = self.source.betae if self.source else "betae" in self.entry
        parts = [
            self._add_job(
                "queries",
                f"{title}, {shape}",
                inputs,
                arguments | {"shapes": [(shape, text)], "is_part": True},
                **job_fields,
            )
            for shape, text in self._list_job_shapes(
                shapes if split != "tune" and not purpose and not is_imported else ()
            )
        ]
        return self._add_job("queries", title, inputs, arguments, parts=tuple(parts), **job_fields)

    def _list_job_shapes(self, shapes: Sequence[str]) -> list[tuple[str, str]]:
        """Return the name and text of each of `shapes` that gets a separate job."""
        is_split = self.experiment.jobs_by_shape and len(shapes) > 1
        return list(self.experiment.queries.get_shape_texts(shapes).items()) if is_split else []

    @cached_property
    def published_queries(self) -> dict[str, Job]:
        """Return the job of each split's published queries."""
        queries = self.experiment.queries
        shapes = {"train": queries.train_shapes, "valid": queries.evaluation_shapes, "test": queries.evaluation_shapes}
        return {
            split: self.add_queries_job(split, names)
            for split, names in (shapes | {"tune": queries.tuning_shapes}).items()
        }

    @cached_property
    def cases(self) -> Job | None:
        """Return the job that builds the case studies, or None if the data set has none."""
        if not (cases := self.experiment.get_cases(self.name)):
            return None
        gold_sources = [case.gold for case in cases.values() if case.gold != HELD_OUT]
        files = [Path(gold).expanduser() for gold in gold_sources if gold not in load_gold_lists()]
        case_settings = {name: case.model_dump(exclude={"note", "datasets"}) for name, case in cases.items()}
        inputs, arguments, placement = {"graph": self.named_graph}, {"cases": case_settings}, {"dataset": self.name}
        return self._add_job("cases", "", inputs, arguments, files=files, placement=placement, hint="cases")


def _strip_directories(value: Any, omitted_keys: Sequence[str]) -> Any:
    if isinstance(value, dict):
        return {key: _strip_directories(item, omitted_keys) for key, item in value.items() if key not in omitted_keys}
    if isinstance(value, list | tuple):
        return [_strip_directories(element, omitted_keys) for element in value]
    return value.name if isinstance(value, Path) else value
