# The sensitivity analysis of Raina (2024). Section and table numbers are the thesis's.
# Entries may repeat a scenario: each of its cells still runs once.
name: raina2024
seed: 2024
replications: 300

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

scenarios:
  # The two base designs (4.1.1, 4.2.1), and the first with fewer controls (Table 6).
  - {design: raina2024}
  - {design: belloni2011, p: 200, replications: 1000}
  - {design: belloni2011, p: 20, replications: 1000}

  # One parameter at a time (4.2.3 to 4.2.8). Each sweep passes through the default.
  - {design: raina2024, n: [50, 100, 200, 300, 400, 500, 1000, 2000, 4000, 10000]}
  - {design: raina2024, noise: [0, 5, 10, 15, 30, 50, 100, 200, 500, 1000]}
  - {design: raina2024, strength: [0.1, 0.5, 1, 2, 4, 6, 8, 10, 15, 20]}
  - {design: raina2024, confounders: [4, 10, 20, 30, 40, 50, 100, 150, 200, 250, 300]}
  - {design: raina2024, outcome_only: [0, 1, 2, 4, 6, 8, 10, 20, 30, 40, 50]}
  - {design: raina2024, treatment_only: [0, 1, 2, 4, 6, 8, 10, 20, 30, 40, 50]}
  - {design: raina2024, unobserved: [0, 1, 2, 4, 6, 8, 10, 20, 30, 40, 50]}

  # Errors that are not normal, which the thesis leaves to future work.
  - {design: raina2024, noise_distribution: [normal, t3, laplace, exponential, lognormal]}

  # Squares and interactions of the controls (4.2.9; Tables 3, 4 and 6). They change nothing
  # for simple-ols and the oracles, whose results are those of the base scenarios.
  - design: raina2024
    estimators: &squares
      - {name: lasso-squares, method: lasso, expand: squares}
      - {name: post-lasso-squares, method: post-lasso, expand: squares}
      - {name: indirect-post-lasso-squares, method: indirect-post-lasso, expand: squares}
      - {name: double-selection-squares, method: double-selection, expand: squares}
      - {name: dml-lasso-squares, method: dml-lasso, expand: squares}
      - {name: dml-rlasso-squares, method: dml-rlasso, expand: squares, penalty: x-dependent}
      - {name: dml-rf-squares, method: dml-rf, expand: squares, trees: 200, columns: sqrt}
      - {name: dml-xgboost-squares, method: dml-xgboost, expand: squares}
  - design: raina2024
    estimators: &interactions
      - {name: lasso-interactions, method: lasso, expand: interactions}
      - {name: post-lasso-interactions, method: post-lasso, expand: interactions}
      - {name: indirect-post-lasso-interactions, method: indirect-post-lasso, expand: interactions}
      - {name: double-selection-interactions, method: double-selection, expand: interactions}
      - {name: dml-lasso-interactions, method: dml-lasso, expand: interactions}
      - {name: dml-rlasso-interactions, method: dml-rlasso, expand: interactions, penalty: x-dependent}
      - {name: dml-rf-interactions, method: dml-rf, expand: interactions, trees: 200, columns: sqrt}
      - {name: dml-xgboost-interactions, method: dml-xgboost, expand: interactions}
  - design: raina2024
    estimators: &both
      - {name: lasso-both, method: lasso, expand: both}
      - {name: post-lasso-both, method: post-lasso, expand: both}
      - {name: indirect-post-lasso-both, method: indirect-post-lasso, expand: both}
      - {name: double-selection-both, method: double-selection, expand: both}
      - {name: dml-lasso-both, method: dml-lasso, expand: both}
      - {name: dml-rlasso-both, method: dml-rlasso, expand: both, penalty: x-dependent}
      - {name: dml-rf-both, method: dml-rf, expand: both, trees: 200, columns: sqrt}
      - {name: dml-xgboost-both, method: dml-xgboost, expand: both}
  - {design: belloni2011, p: 200, replications: 1000, estimators: *squares}
  - {design: belloni2011, p: 20, replications: 1000, estimators: *interactions}
  - {design: belloni2011, p: 20, replications: 1000, estimators: *both}

  # Forest tuning (4.2.10) fits 100 forests for each one of dml-rf, so only on the base designs.
  - design: raina2024
    estimators: &tuned
      - {method: dml-rf-tuned, trees: 200}
  - {design: belloni2011, p: 200, estimators: *tuned}
