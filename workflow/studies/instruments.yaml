# An instrument from no strength to plenty. docs/designs.md has the equations.
name: instruments
seed: 1949
replications: 400

scenarios:
  # The first-stage F is about 1 + n × strength².
  - {design: instrumented, treatment: continuous, strength: [0, 0.05, 0.1, 0.3, 1]}
  - design: instrumented
    treatment: binary
    strength: [0, 0.5, 1, 3]
    estimators:
      - {name: dsl-plus-late, method: dsl-plus, estimand: late}
      - {name: dml-rf-late, method: dml-rf, estimand: late}
      - {name: 2sls-late, method: 2sls, estimand: late}

estimators:
  - dsl-plus
  - dml-rf
  - dml-lasso
  - 2sls
  - dml-oracle-ols
