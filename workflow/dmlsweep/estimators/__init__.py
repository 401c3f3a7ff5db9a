"""From a data set to estimates of the effect.

Start at fit.py, which every interface calls: it checks the data (checks/), runs a `Method`
(method.py) and finishes its estimates. registry.py lists the built-in methods, and options.py their
options. They come in three families:

- linear/: least squares, lasso selection and regression adjustment;
- dml/: double machine learning, in which learners predict the nuisances out of fold;
- dsl_plus/: the default, which searches for the confounding terms.

cross_fitted.py picks among the last two's models, and contrasts.py lists the arms and groups.
"""
