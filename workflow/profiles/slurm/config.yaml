# snakemake --workflow-profile workflow/profiles/slurm; docs/guides/clusters.md says what to adapt.
executor: slurm
jobs: 50
cores: 512
local-cores: 2
retries: 2  # each with twice the memory and time
keep-going: true
rerun-incomplete: true
latency-wait: 60
slurm-status-command: squeue  # works with and without an accounting database
# default-resources:
#   slurm_account: my-account
#   slurm_partition: my-partition
