# FB15k-237 with the `full` recipes, which are sized for a GPU.
name: fb15k237-full
datasets: [fb15k237]
methods: [gqe, gqe-l1, query2box, betae, query2particles, fuzzqe, perm, lmpnn, clmpt, gnn-qe, qto, fit]
queries:
  test: 5000
predictors:
  complex: {preset: full}
settings:
  gqe: {preset: full}
  gqe-l1: {preset: full}
  query2box: {preset: full}
  betae: {preset: full}
  query2particles: {preset: full}
  fuzzqe: {preset: full}
  perm: {preset: full}
  lmpnn: {preset: full}
  clmpt: {preset: full}
  gnn-qe: {preset: full}
