# Table 4 of Belloni, Chernozhukov and Hansen (2011): selection with more controls than rows.
name: belloni2011
seed: 2011
replications: 1000

scenarios:
  - {design: belloni2011, n: 100, p: 200}

estimators:
  # The paper's kind of penalty. The default, `plug-in`, is that of the authors' later work.
  - {method: lasso, penalty: x-dependent, c: 1, gamma: 0.05}
  - {method: post-lasso, penalty: x-dependent, c: 1, gamma: 0.05}
  - {method: indirect-post-lasso, penalty: x-dependent, c: 1, gamma: 0.05}
  - {method: double-selection, penalty: x-dependent, c: 1, gamma: 0.05}
  - double-selection-oracle
  - oracle-ols
  # Not in the paper's table.
  - simple-ols
  - dsl
  - dsl-plus
