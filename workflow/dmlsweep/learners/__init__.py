"""Learners predict one column from the controls."""
