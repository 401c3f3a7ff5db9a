"""The search for confounding terms. Importing this loads no numerical library."""

# The default learners of dsl-plus, for what the terms leave: one for many weak columns, and one
# for shapes. Further ones end with no weight.
LIBRARY = ["lasso", "boosting"]
