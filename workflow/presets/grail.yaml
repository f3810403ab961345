# GraIL's 12 inductive splits: every model learns on one graph, and answers on another with other entities.
name: grail
datasets:
  [fb237_v1, fb237_v2, fb237_v3, fb237_v4, wn18rr_v1, wn18rr_v2, wn18rr_v3, wn18rr_v4, nell_v1, nell_v2, nell_v3, nell_v4]
methods: [traversal, popularity, instant]
queries:
  # The graphs are small and sparse, so longer shapes have few queries.
  shapes: [1p, 2p, 2i, 2in]
  valid: 50
  test: 200
# To rank the same edges with ULTRA's published weights too:
# predictors: {ultra: {model: ultra}}
