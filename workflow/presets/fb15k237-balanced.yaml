# FB15k-237 with a new sample under the protocol of the +H benchmarks: 10,000 answers in each class of difficulty.
# It shares the link predictor, betae and lmpnn with the fb15k237 preset.
name: fb15k237-balanced
datasets: [fb15k237]
methods: [popularity, betae, lmpnn, cqd-beam, qto, calibrated, instant]
queries:
  protocol: balanced
  test: 10000
  train: {2i: 600000, 3i: 600000, 2in: 60000, 3in: 60000, inp: 60000, pin: 60000, pni: 60000}
