"""Linear and logistic regression, penalised or not.

`least_squares.py` is exact least squares on a few columns. `ridge.py` and `glm.py` fit all columns
with a ridge penalty, and share `linear_space.py`. The other files are the lasso, which is used in
two ways. Each file below calls those that are indented under it.

To select controls, with a penalty from theory:

    rigorous.py                  the penalty level and loadings, and post-lasso
      coordinate_descent.py      solver: one fit, to full precision

To predict, with the penalty chosen by cross-validation:

    dictionary.py                adds powers and products of the controls
      lasso.py                   cross-validation: how far to follow the paths, and the best penalty
        lasso_path.py            one path of penalties, and the optimality check on all p columns
          proximal_newton.py     solver: reduces a loss to quadratics
            active_set.py        solver: one quadratic with an L1 penalty
            working_set.py       the few columns in play, and products with them

There are three solvers because the needs differ.

- In selection the support is the result, so it must not depend on a tolerance. There are only a few
  fits, with large penalties and so with small supports. Coordinate descent in double precision is
  the simplest way to solve the stated objective, with nothing added to it.
- Cross-validation takes up to a hundred fits on each of dozens of paths, down to small penalties,
  where collinear columns make coordinate descent crawl. The active-set method is not slowed by
  them, and reuses its Cholesky factor along the path. It works from single-precision products and
  adds a tiny ridge, which does no harm to a prediction.
- A binary target is predicted with the logistic loss, which is not quadratic. Proximal Newton
  steps turn it into a short sequence of problems for the active-set method.

With `penalty: cv`, `rigorous.py` takes its penalty from `lasso.py`, and then solves as usual.
"""
