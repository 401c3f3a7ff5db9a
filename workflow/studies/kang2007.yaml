# Kang and Schafer (2007): what averages of an effect of 0 make of distorted controls.
name: kang2007
seed: 2007
replications: 400

scenarios:
  - {design: kang2007, n: [200, 1000], observed: [distorted, latent]}

estimators:
  - {method: dsl-plus, estimand: [ate, att]}
  - {method: dml-rf, estimand: [ate, att]}
  - {name: dml-glm, method: dml-lasso, learners: [glm], estimand: [ate, att]}
  - {method: naive-ols, estimand: [ate, att]}
  - {method: oracle-ols, estimand: [ate, att]}
