# A million edges on two cores: the single edges of YAGO3-10, and two shapes of query, with short training.
name: yago3-10
datasets: [yago3-10]
methods: [calibrated, instant, gqe, query2box]
queries: {shapes: [1p, 2p, 2i], tune_shapes: [2p], train_shapes: [1p, 2p, 2i], valid: 100, test: 300, tune: 100}
predictors:
  complex:
    {rank: 128, epochs: 10, n3: 0.005, relation_weight: 0, optimiser: adam, learning_rate: 0.02, sparse_updates: true,
     block_size: 125, candidates: 512, tails_per_row: 4, validations: 1}
settings:
  calibrated:
    folds: {count: 1, fraction: 0.05}
    calibration: {rows: 40000, epochs: 3}
  gqe: {dim: 128, steps: 2000, validations: 1}
  query2box: {dim: 64, steps: 2000, validations: 1}
