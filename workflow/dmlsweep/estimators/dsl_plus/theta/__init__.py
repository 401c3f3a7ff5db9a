"""θ of dsl-plus."""
