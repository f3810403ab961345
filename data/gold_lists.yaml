# Gold lists that a case study can name. They are found and verified as the catalogue's files are.
covid-19-trials:  # drugs in COVID-19 trials, from the makers of DRKG (Ioannidis et al., Apache-2.0)
  name: COVID19_clinical_trial_drugs.tsv
  url: https://github.com/gnn4dr/DRKG/raw/master/drug_repurpose/COVID19_clinical_trial_drugs.tsv
  sha256: 8be9b8c9b87b78c8080de40cb827d497e2ac600d0058aea509b5e96079eadac1
