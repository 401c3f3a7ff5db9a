"""What planning must know of dsl-plus. Importing this loads no numerical library."""

# The default learners, for what the terms miss: one for many weak columns, and one for shapes.
# Further ones end with no weight.
LIBRARY = ["lasso", "boosting"]
