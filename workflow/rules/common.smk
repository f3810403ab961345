from openworld.artifacts.publishing import get_marker_path
from openworld.artifacts.store import LOG_FILE, MARKER_FILE, STORE
from openworld.pipeline.job_table import get_marker_paths
from openworld.pipeline.stage_table import STAGES
from openworld.pipeline.workflow_hooks import load_job_table
from openworld.tracking.project import hash_destination

with exit_on_config_error():
    job_table = load_job_table(config, workflow)

RESULTS = f"results/{job_table.name}"
REPORTS = f"reports/{job_table.name}"
PUBLISHED_MARKER = get_marker_path(job_table.name, job_table.fingerprint)

# Every rule runs its job's line of JSON through the package's command line, in Snakemake's own environment.
RUN_JOB = '"$OPENWORLD_PYTHON" -m openworld stage {params.job:q} --log {log:q}'
ENVIRONMENT = "../envs/compiler.yaml"


onstart:
    job_table.start()


onsuccess:
    job_table.stop()


onerror:
    job_table.handle_failure()


def get_inputs(stage):
    return lambda wildcards: get_marker_paths(job_table.get_entry(f"{stage}/{wildcards.job}")["inputs"])


def get_job_json(stage):
    return lambda wildcards, resources: job_table.get_job_json(f"{stage}/{wildcards.job}", resources.gpu)


def get_request(stage, resource):
    return lambda wildcards: job_table.get_entry(f"{stage}/{wildcards.job}")[resource]


def get_growing_request(stage, resource):
    """Each retry doubles the request."""
    return lambda wildcards, attempt: get_request(stage, resource)(wildcards) << (attempt - 1)


def get_producer_inputs(wildcards):
    return job_table.get_target_inputs(wildcards.file)


def get_export_json(wildcards):
    return job_table.get_view_json("export", file=wildcards.file)
