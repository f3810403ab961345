# Drug repurposing on Hetionet: a fifth of the treatments is held out, and each method has to find them again.
name: hetionet
datasets: [hetionet]
split: {valid: 0.1, test: 0.2, relations: [CtD]}
queries:
  # With one relation held out, most other shapes have few queries.
  shapes: [1p, 2p, 2i, pi]
  valid: 200
  test: 200
  tune: 100
cases:
  via-genes:
    query: "?y : DaG(disease, ?g) & CbG(?y, ?g)"
    gold_query: "?y : CtD(?y, disease)"
    each: disease
    type: Compound
    note: &caution >-
      These are hypotheses, not medical advice. The gold list is incomplete, and binding has no sign, so a candidate
      may worsen the disease.
  direct:
    query: "?y : CtD(?y, disease)"
    each: disease
    type: Compound
    note: *caution
