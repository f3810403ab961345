# Jobs run in Snakemake's own Python environment. The one other program that they call is a C++ compiler, for the
# fused kernels on large graphs. `--software-deployment-method conda` supplies it where a machine has none.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gxx=13
