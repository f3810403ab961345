"""Collects all that someone else needs to recompute an experiment's figures."""

import platform
import re
from importlib.metadata import requires, version
from pathlib import Path
from typing import Any

import yaml
from pydantic_core import to_jsonable_python

from openworld.artifacts.layout import PUBLISHED_FILE, REPORTS, RESULTS, TABLES_FILE, WEIGHTS_FILE
from openworld.artifacts.loading import Dataset, Results, Run
from openworld.artifacts.manifests import read_publication
from openworld.artifacts.publishing import check_published_files
from openworld.config.case_study import HELD_OUT
from openworld.config.experiment import Experiment, parse_experiment
from openworld.config.model_config import ModelConfig
from openworld.datasets.catalogue import DATA_DIRECTORY, load_gold_lists
from openworld.errors import OpenWorldError
from openworld.pipeline.fingerprints import collect_source_files
from openworld.pipeline.plan import Plan
from openworld.reporting.report import write_report_files
from openworld.utils.hashing import hash_source_tree
from openworld.utils.paths import PACKAGE_DIRECTORY
from openworld.utils.serialization import Record
from openworld.verification.bundle_format import (
    INPUTS_DIRECTORY,
    BundleManifest,
    compute_sha256,
    get_config_name,
    write_bundle,
)

# They are large, and `verify` computes them again.
OMITTED_FILES = ("train.parquet", "tune.parquet")
WEIGHT_FILES = (WEIGHTS_FILE, TABLES_FILE)


def bundle_experiment(name: str, output: Path, *, include_weights: bool = False) -> list[str]:
    """Write the bundle of the experiment `name` to `output`, and return the paths of the user's files in it."""
    results = Results.read(name)
    plan = _plan_again(results)
    check_published_files(RESULTS / name)
    if not (REPORTS / name / "metrics.csv").exists() or _is_report_outdated(results):
        write_report_files(results, REPORTS / name, None)
    inputs = _InputFiles(plan)
    files = dict(inputs.files)
    files |= {f"report/{path.relative_to(REPORTS / name)}": path for path in (REPORTS / name).rglob("*.*")}
    omitted_files = (*OMITTED_FILES, *(() if include_weights else WEIGHT_FILES))
    for dataset in results.datasets:
        for file in (*(read_publication(dataset.directory) or {"files": []})["files"], PUBLISHED_FILE):
            if not file.startswith("logs/") and Path(file).name not in omitted_files:
                files[f"results/{dataset.name}/{file}"] = dataset.directory / file
    configs = {
        get_config_name(dataset.name): yaml.safe_dump(_pin_config(plan, dataset, inputs), sort_keys=False)
        for dataset in results.datasets
    }
    runs = [run for dataset in results.datasets for run in (*dataset.methods, *dataset.predictors)]
    manifest = BundleManifest(
        name=name,
        config=results.config,
        datasets=[dataset.name for dataset in results.datasets],
        catalogue={
            name: jobs.entry | {"sha256": {path.name: compute_sha256(path) for path in jobs.list_source_files()}}
            for name, jobs in plan.datasets.items()
            if not jobs.source
        },
        source_digest=hash_source_tree(PACKAGE_DIRECTORY),
        libraries=_read_library_versions(),
        hardware=[platform.platform(), *sorted({run.model["device"] for run in runs if run.model["device"]})],
        files={},
    )
    write_bundle(output, manifest, {name: path for name, path in files.items() if path.is_file()}, configs)
    return sorted(inputs.files)


def _is_report_outdated(results: Results) -> bool:
    report_time = (REPORTS / results.name / "metrics.csv").stat().st_mtime_ns
    return any((dataset.directory / PUBLISHED_FILE).stat().st_mtime_ns > report_time for dataset in results.datasets)


def _plan_again(results: Results) -> Plan:
    """Return the plan of `results`, after checking that today's files and code give exactly the published jobs."""
    hint = "Run the workflow again, so that the bundle's figures are those of its inputs."
    manifests = [read_publication(dataset.directory) for dataset in results.datasets]
    if not all(manifests):
        raise OpenWorldError(f"{results.name} has a data set without results of this release. {hint}")
    plan = Plan(parse_experiment(results.config))
    for dataset, manifest in zip(results.datasets, filter(None, manifests), strict=True):
        if dataset.missing:
            raise OpenWorldError(f"{dataset.name} is incomplete: {dataset.missing[0].rstrip('.')}. {hint}")
        for name, (job, part_fields) in plan.datasets[dataset.name].parts.items():
            part = manifest["parts"].get(name)
            if not part_fields.get("optional") and (not part or part["job"] != job.key):
                raise OpenWorldError(f"The files or the code have changed since the job `{job.title}` ran. {hint}")
    return plan


class _InputFiles:
    """This class places the user's files of `plan` in a bundle. Files of one directory stay together."""

    def __init__(self, plan: Plan) -> None:
        experiment = plan.experiment
        paths = [*map(Path, job.files) for job in plan.jobs.values()]
        paths = [path for path in paths if not _is_catalogue_file(path, plan)]
        source_files = [*collect_source_files(plugin) for plugin in experiment.plugins]
        paths += [path for path in source_files if not path.is_relative_to(PACKAGE_DIRECTORY)]
        # Every file goes under its outermost root, so subpackages and subdirectories keep their relative paths.
        directories = [_normalize_path(source.betae) for source in experiment.graphs.values() if source.betae]
        self.roots = sorted({*directories, *(_normalize_path(path).parent for path in paths)})
        self.files = {self.relocate(path): path for path in paths}

    def relocate(self, path: Path) -> str:
        """Return the path in the bundle of the file or directory `path`."""
        path = _normalize_path(path)
        index, root = next((index, root) for index, root in enumerate(self.roots) if path.is_relative_to(root))
        return Path(INPUTS_DIRECTORY, str(index), path.relative_to(root)).as_posix()

    def relocate_all(self, value: Any) -> Any:
        """Return `value` as JSON data, with each path replaced by its path in the bundle."""
        if isinstance(value, dict):
            return {key: self.relocate_all(element) for key, element in value.items()}
        if isinstance(value, list | tuple):
            return [self.relocate_all(element) for element in value]
        return self.relocate(value) if isinstance(value, Path) else to_jsonable_python(value)


def _normalize_path(path: Path) -> Path:
    """Return an absolute path. A plugin's links are resolved, as on import; a data file's name selects its format."""
    return path.resolve() if path.suffix == ".py" else path.parent.resolve() / path.name


def _is_catalogue_file(path: Path, plan: Plan) -> bool:
    user_files = (file for source in plan.experiment.graphs.values() for file in source.list_input_files())
    return path.is_relative_to(DATA_DIRECTORY) and path not in user_files


def _pin_config(plan: Plan, dataset: Dataset, inputs: _InputFiles) -> Record:
    """Return the config of `dataset` alone, with every setting as it was selected, so that any seed runs by itself."""
    experiment = plan.experiment

    def pin_settings(run: Run, config: ModelConfig) -> Record:
        return config.spec.settings_type.model_validate(run.model["settings"]).model_dump()

    methods = {}
    for run in _list_first_seeds(dataset.methods, experiment):
        config = experiment.method_configs[run.label]
        variant = {"method": config.model, "inherit": False} if config.model != run.label else {}
        methods[run.label] = variant | pin_settings(run, config) | {"observed": config.observed}
    graph_names = {job.dataset for job in plan.jobs.values()} - (set(experiment.datasets) - {dataset.name})
    graph_names |= {
        *config.candidate_settings[0].get_extra_datasets() for config in experiment.predictor_configs.values()
    }
    cases = {
        name: case.model_dump(exclude={"datasets"})
        | ({"gold": Path(case.gold).expanduser()} if case.gold not in (HELD_OUT, *load_gold_lists()) else {})
        for name, case in experiment.get_cases(dataset.name).items()
    }
    pinned_config = experiment.model_dump(exclude={"device", "jobs_by_shape", "compare_with"}, exclude_none=True) | {
        "datasets": [dataset.name],
        "methods": list(methods),
        "graphs": {
            name: source.model_dump(exclude_defaults=True)
            for name, source in experiment.graphs.items()
            if name in graph_names
        },
        "settings": methods,
        "predictors": {
            run.label: pin_settings(run, experiment.predictor_configs[run.label])
            for run in _list_first_seeds(dataset.predictors, experiment)
        },
        "cases": cases,
    }
    return dict(inputs.relocate_all(pinned_config))


def _list_first_seeds(runs: list[Run], experiment: Experiment) -> list[Run]:
    return [run for run in runs if run.seed == experiment.seeds[0] and not run.is_external]


def _read_library_versions() -> dict[str, str]:
    requirements = (requirement for requirement in requires("openworld") or () if "extra ==" not in requirement)
    names = ["openworld", *(re.split(r"[^\w.-]", requirement)[0] for requirement in requirements)]
    return {"python": platform.python_version()} | {name: version(name) for name in names}
