# The graph of BetaE's NELL995, with a new sample under the protocol of the +H benchmarks.
name: nell995-balanced
datasets: [nell995]
methods: [popularity, betae, lmpnn, cqd-beam, qto, calibrated, instant]
queries:
  protocol: balanced
  test: 10000
