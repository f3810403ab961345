# The talks' methods on Query2Box's official queries, on which PERM's talk reports Hits@3.
# For one graph alone, add --config 'datasets=[fb15k237-query2box]'.
name: paper-query2box
datasets: [fb15k237-query2box, nell995-query2box]
methods:
  [popularity, gqe, gqe-l1, query2box, betae, query2particles, fuzzqe, perm, lmpnn, cqd-co, cqd-beam, qto, fit, calibrated]
queries:
  shapes: [1p, 2p, 3p, 2i, 3i, pi, ip, 2u, up]
  # The benchmark has no negation. Training queries are sampled from its training edges.
  train_shapes: [1p, 2p, 3p, 2i, 3i, 2u, up]
  train: {2i: 600000, 3i: 600000}
# The link predictor of `records`, and one fold, so that the search methods are ready in minutes.
predictors:
  complex:
    {rank: 256, epochs: 16, relation_weight: 2, learning_rate: 0.012, schedule: linear, validations: 2,
     block_size: 48, candidates: 768, relation_triples: 512, tails_per_row: 6}
settings:
  calibrated: {folds: {count: 1}}
