# How many replications suffice (Raina 2024, section 4.2.2)? Any smaller run is a prefix of
# this one, so it answers for every count. Its first 300 are those of raina2024.yaml.
name: replications
seed: 2024
replications: 3000

scenarios:
  - {design: raina2024}

estimators:
  - simple-ols
  - naive-ols
  - lasso
  - post-lasso
  - indirect-post-lasso
  - double-selection
  - dml-lasso
  - {method: dml-rlasso, penalty: x-dependent}
  - {method: dml-rf, trees: 200, columns: sqrt}
  - dml-xgboost
  # The oracles are told the true terms.
  - oracle-ols
  - double-selection-oracle
  - dml-oracle-ols
  - dml-oracle-lasso
  # Not in the thesis.
  - dsl
  - dsl-plus
