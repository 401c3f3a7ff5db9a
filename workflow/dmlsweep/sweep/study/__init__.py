"""From a study file to its cells and its jobs."""
