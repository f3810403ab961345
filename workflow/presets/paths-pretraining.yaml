# Trains the weights that ship with `paths`, from the training edges of three graphs. See docs/concepts/paths.md.
name: paths-pretraining
datasets: [wn18rr]
methods: [traversal]
queries: {shapes: [1p], valid: 10, test: 10}
predictors:
  paths:
    pretraining_datasets: [fb15k237, codex-m]
    rows: 12000
    excerpts: 32
    steps: 12000
    batch_size: 48
    learning_rate: 0.003
    validations: 1
