# calibrated on the single edges of WN18RR. The graph is sparse, so a fold hides only a tenth of it.
name: records-wn18rr
datasets: [wn18rr]
methods: [calibrated]
queries: {shapes: [1p], tune_shapes: [1p]}
predictors:
  complex:
    {rank: 128, epochs: 12, n3: 0.1, relation_weight: 0, optimiser: adam, learning_rate: 0.03, sparse_updates: true,
     candidates: 1024, batch_size: 500, validations: 1}
settings:
  calibrated:
    folds: {count: 6, fraction: 0.1}
    paths:
      {paths_followed: 32000, traits: 128, bodies: 1000, edges: 1024, heads: 4000, paths_counted: 6000, frontier: 256}
    calibration: {hidden: 128, epochs: 3, batch_size: 4096}
