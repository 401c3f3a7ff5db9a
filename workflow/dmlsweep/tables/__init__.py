"""From a user's table to a Data, in two stages.

`readers` turns a file into a pandas table. `frame.from_frame` turns a pandas table into a Data, by
the steps in `coding`.

The other modules say what cells mean, whatever their column's role. `columns` decides whether a
column holds `written_numbers`, `dates` or `categories`. `labels` handles the value labels of Stata
and SPSS, and `cells` has what they all share.
"""
