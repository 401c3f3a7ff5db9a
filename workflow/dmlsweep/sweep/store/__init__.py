"""The files under `<results>/`. Nothing here reads a study file or runs an estimator.

`rows` defines the table of results, with `arrow_arrays` to build it, and `file_format` turns
tables and records into checksummed bytes. `cell_store` is one cell's folder of such files.
`collect` joins the cells of a study into the tables that users read, and knows the study only by
its `description`. `clean` deletes unused cells, and `lock` keeps it and sweeps apart.
"""
