# The full sweep of Alanazi (2022), which a bare `snakemake` runs: 32 scenarios.
# `snakemake -n` says what it will cost. docs/study-file.md describes every key.
name: alanazi2022 # summaries go to <results>/<name>/
seed: 2022
replications: 504
trim: 0.01 # the share of each tail that the trimmed summaries leave out
results: results # on a cluster, point this at scratch

# A list is a grid axis: an entry stands for every combination of its values.
scenarios:
  - design: alanazi2022
    treatment: [continuous, binary]
    n: [100, 500, 1000, 5000]
    p: [20, 100, 1000]
  - design: alanazi2022
    treatment: [continuous, binary]
    n: [100, 500, 1000]
    p: 10000
  - design: alanazi2022
    treatment: [continuous, binary]
    n: 5000
    p: 10000
    replications: 264

estimators:
  # The dissertation's three. One fit gives both scores: its main tables for a binary
  # treatment use `instrumented`, and the others `partialling-out`.
  - {method: dml-rf, folds: 2, pooling: average, score: [partialling-out, instrumented]}
  - {method: dsl, folds: 2, pooling: average, score: [partialling-out, instrumented]}
  - {method: selected-dsl, folds: 2, pooling: average, score: [partialling-out, instrumented]}
  - dsl-plus # the recommended estimator
  - oracle-ols # the limit: it is told the true terms
