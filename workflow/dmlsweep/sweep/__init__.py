"""From a study file to its collected tables.

A study crosses scenarios with estimators. Each pair is a cell, whose replications are computed in
ranges called shards, one to a job. Three subpackages share the work, and each imports only those
listed after it:

- `study` reads the study file, expands it into cells and plans the jobs that are still needed.
- `worker` is what such a job runs.
- `store` reads and writes the files under `<results>/`.

All three may use the modules here: `cell` (what identifies a cell), `provenance` (the packages
and files that computed it), `faults` (which errors end a job) and `scaffold` (the study's folder).
"""
