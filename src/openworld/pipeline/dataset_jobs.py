"""Lists the results that a data set publishes, with the job and the path of each."""

import itertools
from collections.abc import Iterator
from pathlib import Path

from openworld.artifacts.layout import METRICS_FILE, get_method_directory, get_predictor_directory, get_refit_directory
from openworld.artifacts.manifests import DatasetPlan, InputDigests, Kind, PublishedPart
from openworld.config.overlays import hash_config, load_merged_config
from openworld.datasets.catalogue import DATA_DIRECTORY
from openworld.pipeline.jobs import Job, JobInputs
from openworld.pipeline.model_jobs import ModelJobs
from openworld.pipeline.stage_table import STAGES, Scope, StageSpec
from openworld.utils.serialization import Record
lazy from openworld.pipeline.plan import Plan


class DatasetJobs(ModelJobs):
    """This class builds all jobs of `plan` for the data set `name`, and records the published ones in `parts`."""

    def __init__(self, plan: Plan, name: str) -> None:
        super().__init__(plan, name)
        self.parts: dict[str, tuple[Job, Record]] = {}

    def register_parts(self) -> None:
        """Add every published result of the data set to `parts`, in topological order."""
        self.parts["graph"] = self.graph, {"place": "graph", "log": "graph"}
        if self.named_graph is not self.graph:  # its files replace those of the earlier part
            self.parts["names"] = self.named_graph, {"place": "graph", "log": "names"}
        method_configs = self.experiment.method_configs.values()
        used_splits = {
            "valid",
            "test",
            *(split for config in method_configs for split in config.spec.settings_type.query_splits),
        }
        for split, job in self.published_queries.items():
            part_fields = {"place": "queries", "log": f"queries-{split}", "optional": split not in used_splits}
            self.parts[f"queries-{split}"] = job, part_fields
        if self.cases:
            self.parts["cases"] = self.cases, {"place": "queries", "log": "cases"}
        for spec, inputs in self._iter_scoped_stages("dataset"):
            job = self._add_job(spec.name, "", {"graph": self.named_graph, **inputs}, {}, hint=spec.name)
            name = spec.published_as or spec.name
            self.parts[name] = job, {"place": name, "log": name}
        for name, seed in itertools.product(self.experiment.predictor_configs, self.experiment.seeds):
            self._register_predictor_parts(name, seed)
        for label, seed in itertools.product(self.experiment.methods, self.experiment.seeds):
            self._register_method_parts(label, seed)

    def _register_part(
        self, action: str, job: Job, relative_path: Path, kind: Kind, label: str, seed: int, **role: str
    ) -> None:
        name = f"{action}-{label}-seed{seed}"
        trials = {"trials": [trial.key for trial in job.trials]} if job.trials else {}
        self.parts[name] = (
            job,
            {"place": str(relative_path), "log": name, "kind": kind, "label": label, "seed": seed, **role, **trials},
        )

    def _iter_scoped_stages(self, scope: Scope) -> Iterator[tuple[StageSpec, JobInputs]]:
        """Yield each stage of `scope` whose declared inputs this data set has, with those inputs."""
        available: JobInputs = {"cases": self.cases, "queries": self._get_evaluation_queries()}
        for spec in STAGES.values():
            if spec.scope == scope and all(available[name] for name in spec.inputs):
                yield spec, {name: available[name] for name in spec.inputs}

    def _get_evaluation_queries(self) -> dict[str, Job]:
        return {split: self.published_queries[split] for split in ("valid", "test")}

    def _register_predictor_parts(self, name: str, seed: int) -> None:
        model_config, model = self.experiment.get_predictor_config(name), self.add_predictor_job(name, seed)
        relative_path, hint = get_predictor_directory(Path(), name, seed), f"{model_config.model}-seed{seed}"
        placement = {"name": name, "plugin": model_config.spec.plugin, "device": self._get_device(model_config)}
        self._register_part("pretrain", model, relative_path, "predictor", name, seed, role="model")
        for spec, extra_inputs in self._iter_scoped_stages("predictor"):
            inputs = {"graph": self.graph, "model": model, **extra_inputs}
            is_evaluation = METRICS_FILE in spec.outputs
            arguments = {"max_links": self.experiment.queries.max_links} if is_evaluation else {}
            job = self._add_job(
                spec.name, f"{name}, seed {seed}", inputs, arguments, model_config, placement=placement, hint=hint
            )
            role = {"role": "metrics"} if is_evaluation else {}
            self._register_part(spec.published_as or spec.name, job, relative_path, "predictor", name, seed, **role)
        if refit := self._add_refit_job(name, seed):
            self._register_part("refit", refit, get_refit_directory(relative_path), "predictor", name, seed)

    def _register_method_parts(self, label: str, seed: int) -> None:
        model_config, relative_path = (
            self.experiment.get_method_config(label),
            get_method_directory(Path(), label, seed),
        )
        self._register_part(
            "train", self.add_method_job(label, seed), relative_path, "method", label, seed, role="model"
        )
        inputs = {"queries": self._get_evaluation_queries()}
        arguments: Record = {}
        if (observed := model_config.observed or self.experiment.observed) != "train":
            arguments |= {"observed": observed, "strict": model_config.observed is not None}
        # The shapes of a user's BetaE directory are not known until a job has read it.
        shapes = (
            ()
            if "whole_folder" in self.published_queries["test"].arguments
            else self.experiment.queries.evaluation_shapes
        )
        parts = [
            self._add_inference_job("evaluate", label, seed, inputs, arguments | {"only": shape})
            for shape, _ in self._list_job_shapes(shapes)
        ]
        evaluation = self._add_inference_job("evaluate", label, seed, inputs, arguments, parts=parts)
        self._register_part("evaluate", evaluation, relative_path, "method", label, seed, role="metrics")
        for spec, extra_inputs in self._iter_scoped_stages("method"):
            job = self._add_inference_job(spec.name, label, seed, extra_inputs, {})
            self._register_part(spec.published_as or spec.name, job, relative_path, "method", label, seed)
        if model_config.spec.settings_type.stores_tables and seed == self.experiment.seeds[0]:
            tables = self._add_inference_job(
                "prepare", label, seed, {}, {}, self._add_refit_job(model_config.predictor, seed)
            )
            self._register_part("prepare", tables, relative_path, "method", label, seed)

    def to_record(self) -> DatasetPlan:
        """Return the data set's parts and inputs in their stored form."""
        parts: dict[str, PublishedPart] = {}
        names: dict[Job, str] = {}  # of the parts visited so far
        files: dict[str, str] = {}
        for name, (job, part_fields) in self.parts.items():
            dependencies = job.transitive_dependencies
            dependency_keys = {names[dependency]: dependency.key for dependency in dependencies if dependency in names}
            parts[name] = PublishedPart(job=job.key, rests_on=dependency_keys, **part_fields)  # type: ignore[typeddict-item]
            names.setdefault(job, name)
            files |= {
                path: digest for required_job in (job, *dependencies) for path, digest in required_job.files.items()
            }
        # Files that came with the package change only with a release.
        files = {path: digest for path, digest in files.items() if not Path(path).is_relative_to(DATA_DIRECTORY)}
        config_files = [_to_project_path(path) for path in self.plan.config_files]
        digest = hash_config(load_merged_config(self.plan.config_files))
        return DatasetPlan(
            parts=parts, inputs=InputDigests(files=files, config_files=config_files, config_digest=digest)
        )


def _to_project_path(path: Path) -> str:
    """Return `path` relative to the working directory if it is inside it, so that the project can be moved."""
    path = path.absolute()
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
