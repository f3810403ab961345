# yaml-language-server: $schema=workflow/schemas/config.schema.json
# The default experiment. Every key is optional; docs/reference/settings.md lists them all.
name: default

# From the catalogue (umls, codex-s, codex-m, fb15k237, wn18rr), or a name under `graphs`.
datasets: [umls]

methods:
  - traversal
  - popularity
  - gqe
  - gqe-l1
  - query2box
  - betae
  - query2particles
  - fuzzqe
  - perm
  - lmpnn
  - clmpt
  - gnn-qe
  - cqd-co
  - cqd-beam
  - qto
  - fit
  - calibrated
  - instant

# Training seeds. With several, the report shows the spread.
seeds: [0]

# Your own graph: add its name to `datasets`.
# graphs:
#   mine: {triples: my/edges.csv}

# A method's settings. What you leave out suits the graph's size.
# settings:
#   gqe: {steps: 2000, sweep: {dim: [64, 128]}}
