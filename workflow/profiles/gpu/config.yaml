# One machine with one or more GPUs. Every model that can use a GPU does, however short its job.
# Jobs share a GPU by their memory estimates, and each job's threads follow from its work.
cores: all
config:
  - device=cuda
keep-going: true
rerun-incomplete: true
