"""From a study file to its collected tables: cells, shards, the store and the worker."""
