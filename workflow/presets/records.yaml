# calibrated against a tuned qto on FB15k-237, on a link predictor that trains in minutes.
name: records
datasets: [fb15k237]
methods: [calibrated, qto]
queries:
  shapes: [1p, 2p, 3p, 2i, 3i, pi, ip, 2u, up, 2in, 3in, inp, pin, pni]
  valid: 100
  test: 2000
  tune: 100
predictors:
  complex:
    {rank: 256, epochs: 16, relation_weight: 2, learning_rate: 0.012, schedule: linear, validations: 2,
     block_size: 48, candidates: 768, relation_triples: 512, tails_per_row: 6}
