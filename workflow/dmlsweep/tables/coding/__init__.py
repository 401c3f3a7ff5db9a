"""From a table's columns to the numbers of a Data."""
