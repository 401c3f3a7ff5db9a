# Why double machine learning: the four methods that Alanazi (2022) compares in Figure 5.
name: comparison
seed: 2022
replications: 504

scenarios:
  - {design: alanazi2022, treatment: continuous, n: 500, p: 20}

estimators:
  - simple-ols # ignores the controls
  - naive-ml # adjusts the outcome, but not the treatment
  - {method: dml-rf, folds: 2, pooling: average}
  - dsl
  - dsl-plus
