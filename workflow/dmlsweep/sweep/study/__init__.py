"""From a study file to its cells, and to the jobs that they still need.

`study_file` reads the YAML, and `schema` and `entries` check its keys. `expansion` crosses the
scenarios with the estimators, which gives an `expanded_study`; `user_files` finds and hashes the
plug-ins and tables on the way. `grid` holds the `Study`, which matches those cells with the store:
`migration` finds their folders, and `precision` decides how many replications they need.

`plan` cuts the missing work into jobs, sized by `cost` and its `rates`. `describe` gives the
study's part of study.json. `status` and `failures` serve the commands that inspect a sweep.
"""
