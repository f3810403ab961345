# The PERM talk's drug recommendation: drugs that act on the human genes which the proteins of SARS-CoV-2 use.
name: drkg
datasets: [drkg]
split: {valid: 0.05, test: 0.05}
methods: [traversal, popularity, gqe-l1, query2box, betae, perm, cqd-beam, qto, calibrated]
queries:
  # 1p is always exhaustive, which here would be some 300,000 queries for each method.
  shapes: [2p, 3p, 2i, 3i, pi, ip, 2u, up]
predictors:
  complex: {rank: 200, epochs: 5, n3: 0.01}
cases:
  some-gene:
    query: >-
      ?y : ("bioarx::Covid2_acc_host_gene::Disease:Gene"("Disease::SARS-CoV2 E", ?g)
      | "bioarx::Covid2_acc_host_gene::Disease:Gene"("Disease::SARS-CoV2 M", ?g)
      | "bioarx::Covid2_acc_host_gene::Disease:Gene"("Disease::SARS-CoV2 N", ?g)
      | "bioarx::Covid2_acc_host_gene::Disease:Gene"("Disease::SARS-CoV2 Spike", ?g)
      | "bioarx::Covid2_acc_host_gene::Disease:Gene"("Disease::SARS-CoV2 nsp1", ?g)
      | "bioarx::Covid2_acc_host_gene::Disease:Gene"("Disease::SARS-CoV2 nsp2", ?g)
      | "bioarx::Covid2_acc_host_gene::Disease:Gene"("Disease::SARS-CoV2 nsp4", ?g)
      | "bioarx::Covid2_acc_host_gene::Disease:Gene"("Disease::SARS-CoV2 nsp5", ?g)
      | "bioarx::Covid2_acc_host_gene::Disease:Gene"("Disease::SARS-CoV2 nsp5_C145A", ?g)
      | "bioarx::Covid2_acc_host_gene::Disease:Gene"("Disease::SARS-CoV2 nsp6", ?g)
      | "bioarx::Covid2_acc_host_gene::Disease:Gene"("Disease::SARS-CoV2 nsp7", ?g)
      | "bioarx::Covid2_acc_host_gene::Disease:Gene"("Disease::SARS-CoV2 nsp8", ?g)
      | "bioarx::Covid2_acc_host_gene::Disease:Gene"("Disease::SARS-CoV2 nsp9", ?g)
      | "bioarx::Covid2_acc_host_gene::Disease:Gene"("Disease::SARS-CoV2 nsp10", ?g)
      | "bioarx::Covid2_acc_host_gene::Disease:Gene"("Disease::SARS-CoV2 nsp11", ?g)
      | "bioarx::Covid2_acc_host_gene::Disease:Gene"("Disease::SARS-CoV2 nsp12", ?g)
      | "bioarx::Covid2_acc_host_gene::Disease:Gene"("Disease::SARS-CoV2 nsp13", ?g)
      | "bioarx::Covid2_acc_host_gene::Disease:Gene"("Disease::SARS-CoV2 nsp14", ?g)
      | "bioarx::Covid2_acc_host_gene::Disease:Gene"("Disease::SARS-CoV2 nsp15", ?g)
      | "bioarx::Covid2_acc_host_gene::Disease:Gene"("Disease::SARS-CoV2 orf3a", ?g)
      | "bioarx::Covid2_acc_host_gene::Disease:Gene"("Disease::SARS-CoV2 orf3b", ?g)
      | "bioarx::Covid2_acc_host_gene::Disease:Gene"("Disease::SARS-CoV2 orf6", ?g)
      | "bioarx::Covid2_acc_host_gene::Disease:Gene"("Disease::SARS-CoV2 orf7a", ?g)
      | "bioarx::Covid2_acc_host_gene::Disease:Gene"("Disease::SARS-CoV2 orf8", ?g)
      | "bioarx::Covid2_acc_host_gene::Disease:Gene"("Disease::SARS-CoV2 orf9b", ?g)
      | "bioarx::Covid2_acc_host_gene::Disease:Gene"("Disease::SARS-CoV2 orf9c", ?g)
      | "bioarx::Covid2_acc_host_gene::Disease:Gene"("Disease::SARS-CoV2 orf10", ?g))
      & ("bioarx::DrugHumGen:Compound:Gene"(?y, ?g) | "DRUGBANK::target::Compound:Gene"(?y, ?g))
    gold: covid-19-trials
    type: Compound
    note: &caution >-
      These are hypotheses, not medical advice. The gold list is incomplete, and binding has no sign, so a candidate
      may worsen the disease.
  every-gene:
    query: >-
      ?y : forall ?g (("bioarx::Covid2_acc_host_gene::Disease:Gene"("Disease::SARS-CoV2 E", ?g)
      | "bioarx::Covid2_acc_host_gene::Disease:Gene"("Disease::SARS-CoV2 M", ?g)
      | "bioarx::Covid2_acc_host_gene::Disease:Gene"("Disease::SARS-CoV2 N", ?g)
      | "bioarx::Covid2_acc_host_gene::Disease:Gene"("Disease::SARS-CoV2 Spike", ?g)
      | "bioarx::Covid2_acc_host_gene::Disease:Gene"("Disease::SARS-CoV2 nsp1", ?g)
      | "bioarx::Covid2_acc_host_gene::Disease:Gene"("Disease::SARS-CoV2 nsp2", ?g)
      | "bioarx::Covid2_acc_host_gene::Disease:Gene"("Disease::SARS-CoV2 nsp4", ?g)
      | "bioarx::Covid2_acc_host_gene::Disease:Gene"("Disease::SARS-CoV2 nsp5", ?g)
      | "bioarx::Covid2_acc_host_gene::Disease:Gene"("Disease::SARS-CoV2 nsp5_C145A", ?g)
      | "bioarx::Covid2_acc_host_gene::Disease:Gene"("Disease::SARS-CoV2 nsp6", ?g)
      | "bioarx::Covid2_acc_host_gene::Disease:Gene"("Disease::SARS-CoV2 nsp7", ?g)
      | "bioarx::Covid2_acc_host_gene::Disease:Gene"("Disease::SARS-CoV2 nsp8", ?g)
      | "bioarx::Covid2_acc_host_gene::Disease:Gene"("Disease::SARS-CoV2 nsp9", ?g)
      | "bioarx::Covid2_acc_host_gene::Disease:Gene"("Disease::SARS-CoV2 nsp10", ?g)
      | "bioarx::Covid2_acc_host_gene::Disease:Gene"("Disease::SARS-CoV2 nsp11", ?g)
      | "bioarx::Covid2_acc_host_gene::Disease:Gene"("Disease::SARS-CoV2 nsp12", ?g)
      | "bioarx::Covid2_acc_host_gene::Disease:Gene"("Disease::SARS-CoV2 nsp13", ?g)
      | "bioarx::Covid2_acc_host_gene::Disease:Gene"("Disease::SARS-CoV2 nsp14", ?g)
      | "bioarx::Covid2_acc_host_gene::Disease:Gene"("Disease::SARS-CoV2 nsp15", ?g)
      | "bioarx::Covid2_acc_host_gene::Disease:Gene"("Disease::SARS-CoV2 orf3a", ?g)
      | "bioarx::Covid2_acc_host_gene::Disease:Gene"("Disease::SARS-CoV2 orf3b", ?g)
      | "bioarx::Covid2_acc_host_gene::Disease:Gene"("Disease::SARS-CoV2 orf6", ?g)
      | "bioarx::Covid2_acc_host_gene::Disease:Gene"("Disease::SARS-CoV2 orf7a", ?g)
      | "bioarx::Covid2_acc_host_gene::Disease:Gene"("Disease::SARS-CoV2 orf8", ?g)
      | "bioarx::Covid2_acc_host_gene::Disease:Gene"("Disease::SARS-CoV2 orf9b", ?g)
      | "bioarx::Covid2_acc_host_gene::Disease:Gene"("Disease::SARS-CoV2 orf9c", ?g)
      | "bioarx::Covid2_acc_host_gene::Disease:Gene"("Disease::SARS-CoV2 orf10", ?g))
      -> ("bioarx::DrugHumGen:Compound:Gene"(?y, ?g) | "DRUGBANK::target::Compound:Gene"(?y, ?g)))
    gold: covid-19-trials
    type: Compound
    note: *caution
