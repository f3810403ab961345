# The whole workflow in about a minute, on UMLS split afresh from one file. Its figures mean nothing.
# Run it from the root of the checkout.
name: smoke
datasets: [umls-merged]
graphs:
  umls-merged: {triples: data/umls/all.tsv}
methods: [traversal, popularity, gqe, betae, qto]
queries:
  train: 500
  valid: 20
  test: 20
  tune: 10
predictors:
  complex: {rank: 32, epochs: 10, n3: 0.01}
settings:
  gqe: {steps: 30}
  betae: {steps: 30}
