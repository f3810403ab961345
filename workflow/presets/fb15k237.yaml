# The field's standard benchmark, with as many test queries as BetaE's set.
name: fb15k237
datasets: [fb15k237]
methods:
  [traversal, popularity, gqe, gqe-l1, query2box, betae, query2particles, fuzzqe, perm, lmpnn,
   cqd-co, cqd-beam, qto, qto-published, qto-unlinked, fit, calibrated, instant]
queries:
  test: 5000
  # Four times BetaE's numbers for the shapes that the trained methods would otherwise learn by heart.
  train: {2i: 600000, 3i: 600000, 2in: 60000, 3in: 60000, inp: 60000, pin: 60000, pni: 60000}
settings:
  qto-published: {method: qto, preset: published}
  # In this graph, no pair that is linked in training is ever held out. calibrated can learn that; this qto is told.
  qto-unlinked: {method: qto, skip_linked_pairs: true}
