"""The report's tables.

`table.Table` holds one, whatever it will be written as, and `rounding` chooses its digits.
`contents` lists a report's tables of results, `records` those on how the study ran, and `compact`
builds the one that `dmlsweep.report.table` returns. `html_table` and `latex` write any of them.
"""
