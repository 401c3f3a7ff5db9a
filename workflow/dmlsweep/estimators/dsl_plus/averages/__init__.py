"""The average effects of dsl-plus."""
