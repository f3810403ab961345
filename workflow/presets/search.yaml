# The search methods against each other, on the two other large graphs.
name: search
datasets: [codex-m, wn18rr]
methods: [popularity, qto, fit, calibrated]
queries:
  valid: 100
  test: 500
predictors:
  complex: {block_size: 64, candidates: 512, relation_triples: 256}
