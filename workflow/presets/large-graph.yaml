# Settings for a graph of millions of edges on two cores. List it before the file that names the graph.
name: large-graph
methods: [traversal, popularity, instant, calibrated]
refit: false
queries: {shapes: [1p, 2p, 2i], tune_shapes: [2p], valid: 100, test: 300, tune: 100, max_links: 3000}
predictors:
  complex:
    {rank: 64, epochs: 5, n3: 0.005, relation_weight: 0, optimiser: adam, learning_rate: 0.03, sparse_updates: true,
     block_size: 125, candidates: 512, tails_per_row: 4, validations: 1}
settings:
  calibrated:
    memory_mb: 4096
    folds: {count: 1, fraction: 0.05}
    calibration: {rows: 20000, epochs: 3}
