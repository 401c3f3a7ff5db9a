"""From a file to a pandas table.

`files.read_table` unpacks a file and hands it, by its suffix, to `text_files`, `workbooks` or
`labelled_files`. The first two find the row of names with `header`. For text, `separators` guesses
what divides the fields, and `wide_text` is a faster parser for thousands of columns. `progress`
draws the bar.

A reader leaves any cell that it is unsure of as text, for `tables.columns` to interpret.
"""
