"""Guess what separates the fields of a text file, from its first lines."""

import csv
import re
from statistics import median

from dmlsweep.tables.readers.header import folded_names

# In order of preference: the later ones are more likely to occur within a value. Spaces are taken
# only when none of these serves.
_SEPARATORS = "\t;|,"
# The sniffer is slow, and the start of each of a few lines tells it enough.
_SNIFFED_CHARACTERS = 5000
_SNIFFED_LINES = 20


def split_fields(lines: list[str], separator: str) -> list[list[str]]:
    """Split lines into rows of fields, respecting quotes. A run of spaces counts as one."""
    if separator == " ":
        lines = [line.rstrip() + "\n" for line in lines]
    return list(csv.reader(lines, delimiter=separator, skipinitialspace=True))


def guess_separator(lines: list[str], expected: set[str]) -> str:
    """Take the one separator that makes fields of the `expected` column names, or else sniff."""
    if len(expected) > 1:
        headers = [line for line in lines if all(name in line.casefold() for name in expected)]
        fitting = [each for each in _SEPARATORS if _splits_into_names(headers, each, expected)]
        if len(fitting) == 1:
            return fitting[0]
        # Spaces would also split a title that mentions the names.
        if not fitting and _splits_into_names(headers, " ", expected) and _most_have_spaces(lines):
            return " "
    return _sniff(lines)


def _splits_into_names(lines: list[str], separator: str, expected: set[str]) -> bool:
    """Whether this separator gives some line all the expected names as fields."""
    for line in lines:
        if separator in line:
            fields = split_fields([line], separator)[0]
            if expected.issubset(folded_names(fields)):
                return True
    return False


def _most_have_spaces(lines: list[str]) -> bool:
    return median(len(line.split()) for line in lines if line.strip()) > 1


def _sniff(lines: list[str]) -> str:
    """Find the separator that occurs equally often in each line, outside quotes."""
    unquoted = [re.sub(r'"[^"]*"', "", line.strip("\n")[:_SNIFFED_CHARACTERS]) for line in lines]
    unquoted = [line for line in unquoted if line.strip()]
    counts = [sum(map(line.count, _SEPARATORS)) for line in unquoted]
    if not any(counts):
        return " "
    # Titles and notes have few separators, and would make the sniffer give up.
    min_count = max(1, median(counts) / 3)
    sample = [line for line, count in zip(unquoted, counts, strict=True) if count >= min_count]
    # The sniffer would take an apostrophe for a quote.
    text = "\n".join(sample[:_SNIFFED_LINES]).replace("'", "")
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    try:
        return sniffer.sniff(text, _SEPARATORS).delimiter
    except csv.Error:
        # Take the most frequent one in the first line. A tie goes to the comma.
        return max(reversed(_SEPARATORS), key=sample[0].count)
