# Sample size against confounding strength, drawn as heat maps. Raina (2024) varies one at a
# time; the scenarios at n = 200 or strength = 1 share their results with raina2024.yaml.
name: n-by-strength
seed: 2024
replications: 300

scenarios:
  - design: raina2024
    n: [50, 100, 200, 500, 1000, 2000]
    strength: [0.1, 0.5, 1, 2, 4, 10]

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
