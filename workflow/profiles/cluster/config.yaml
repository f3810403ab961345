# For any scheduler. The submit command gets the job's script as its last argument, and prints the job's id.
# This one is for PBS Pro; replace it here, or with --cluster-generic-submit-cmd.
executor: cluster-generic
# Plain OpenPBS does not know `ngpus`, so only a job that needs a card names it.
cluster-generic-submit-cmd: >-
  qsub -V -l walltime=00:{resources.runtime}:00
  -l select=1:ncpus={threads}:mem={resources.mem_mb}mb$([ {resources.gpu} -eq 0 ] || echo :ngpus={resources.gpu})
# Ctrl-C calls this program with the ids of the submitted jobs.
cluster-generic-cancel-cmd: qdel
jobs: 50
cores: 512
local-cores: 2
retries: 2  # each with twice the memory and time
keep-going: true
rerun-incomplete: true
latency-wait: 60
