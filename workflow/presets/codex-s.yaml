# The default methods on a Wikidata graph of 2,034 entities.
name: codex-s
datasets: [codex-s]
