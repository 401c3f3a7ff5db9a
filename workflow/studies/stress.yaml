# Where estimators break: designs that are not sparse, linear and normal.
# docs/designs.md has the equations. Unless stated, n = 500, p = 50 and the effect is 0.5.
name: stress
seed: 2025
replications: 200

scenarios:
  - design: stress
    kind:
      - interactions # products without main effects
      - thresholds
      - skewed # lognormal controls
      - discrete # dummies and five-level codes
      - rare-dummies
      - heavy-tails
      - heteroskedastic
      - weak-overlap
  - {design: stress, kind: dense, p: 200} # every control matters a little
  - {design: stress, kind: weak-overlap, treatment: binary}
  - {design: stress, kind: thresholds, treatment: binary}
  - {design: stress, kind: smooth, theta: 0} # no effect to find
  # Confounders that are no sum of curves and products of two.
  - design: stress
    n: 800
    p: 20
    kind: [index-wave, maximum, three-way, oblique-step, friedman3, softplus]
  # These six were kept out of the development of dsl-plus.
  - design: stress
    n: 800
    p: 20
    kind: [friedman1, kang-schafer, hinged-sums, bump, regimes, ratio]

estimators:
  - dsl-plus
  # Its rivals.
  - dsl
  - dml-rf
  - dml-xgboost
  - dml-lasso
  - double-selection
  - {name: double-selection-both, method: double-selection, expand: both}
  - naive-ols
  # The two ends: no adjustment, and the true terms.
  - simple-ols
  - oracle-ols
