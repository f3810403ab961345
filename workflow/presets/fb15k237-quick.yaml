# FB15k-237 on a small budget: a link predictor of half the rank and a quarter of the epochs, small networks, fewer queries.
name: fb15k237-quick
datasets: [fb15k237]
methods: [popularity, betae, lmpnn, cqd-beam, qto, qto-unlinked, calibrated, instant]
queries:
  shapes: [1p, 2p, 3p, 2i, 3i, pi, ip, 2u, up, 2in, 3in, inp, pin, pni]
  test: 500
  tune: 100
  train: {2i: 600000, 3i: 600000, 2in: 60000, 3in: 60000, inp: 60000, pin: 60000, pni: 60000}
predictors:
  complex: {rank: 200, epochs: 12, candidates: 2048}
settings:
  betae: {dim: 96, hidden: 384, steps: 1500, network_learning_rate: 0.002, learning_rate: 0.01, compile: false, validations: 3}
  lmpnn: {hidden: 512, steps: 2000, network_learning_rate: 0.002, validations: 3}
  qto-unlinked: {method: qto, skip_linked_pairs: true}
