"""From knowledge graphs to a comparison report. docs/guides/configuration.md describes the config."""

from pathlib import Path

from snakemake.utils import min_version

from openworld.config.overlays import exit_on_config_error, load_merged_config

min_version("9.27")

# A cluster node reads the stored plan instead.
if Path("config.yaml").exists() and not workflow.remote_exec:
    with exit_on_config_error():
        load_merged_config([Path("config.yaml")])

    configfile: "config.yaml"


include: "workflow/rules/common.smk"


rule all:
    input:
        PUBLISHED_MARKER,
        f"{REPORTS}/index.html",
        f"{REPORTS}/metrics.csv",
        f"{RESULTS}/mlflow.json",
    default_target: True


include: "workflow/rules/jobs.smk"
include: "workflow/rules/views.smk"
