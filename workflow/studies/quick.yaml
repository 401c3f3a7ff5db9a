# A small version of the dissertation's sweep, for a laptop: what `make quick` runs.
# It has few cells, as every job takes a second or two to start.
name: quick
seed: 2022
replications: 50

scenarios:
  - design: alanazi2022
    treatment: [continuous, binary]
    n: 100
    p: [20, 100, 1000, 10000]

estimators:
  - {method: dml-rf, folds: 2, pooling: average}
  - dsl
  - dsl-plus
  - oracle-ols
