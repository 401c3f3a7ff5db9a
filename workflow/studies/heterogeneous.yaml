# Effects that vary: θ, the ATE and the ATT as overlap weakens. docs/designs.md has the equations.
name: heterogeneous
seed: 2016
replications: 400

scenarios:
  - {design: heterogeneous, overlap: [2, 1, 0.5, 0.3]}
  - {design: heterogeneous, cluster_size: 10}

estimators:
  - {method: dsl-plus, estimand: [theta, ate, att, sample-att]}
  - {method: dml-rf, estimand: [theta, ate, att, sample-att]}
  - {method: dml-lasso, estimand: [theta, ate, att, sample-att]}
  - {method: naive-ols, estimand: [theta, ate, att, sample-att]}
  - {method: dml-oracle-ols, estimand: [theta, ate, att, sample-att]}
