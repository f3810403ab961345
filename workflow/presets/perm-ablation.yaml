# The five ablations of the PERM talk. Three change what it trains on, and two how it weighs a union's parts.
name: perm-ablation
datasets: [codex-s]
methods: [perm, perm-1t, perm-translation, perm-single, perm-average, perm-mlp]
seeds: [0, 1, 2]
queries:
  shapes: [1p, 2p, 3p, 2i, 3i, pi, ip, 2u, up]
  train_shapes: [1p, 2p, 3p, 2i, 3i, 2u, up]
settings:
  perm-1t: {method: perm, train_shapes: [1p]}
  perm-translation: {method: perm, train_shapes: [1p, 2p, 3p]}
  perm-single: {method: perm, train_shapes: [1p, 2p, 3p, 2i, 3i, 2u]}
  perm-average: {method: perm, aggregator: average}
  perm-mlp: {method: perm, aggregator: mlp}
