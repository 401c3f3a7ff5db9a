"""Everything that the tables, the figures and the page are drawn from, worked out once."""

import math

from dmlsweep.report import prefixes, scenarios, selection, verdict
from dmlsweep.report.collected import CollectedTables
from dmlsweep.report.measures import summarise
from dmlsweep.report.papers import comparison


class Analysis:
    """`summary`, `trimmed` and `ranked` have a row for each of `results.cells`, in its order."""

    def __init__(self, results: CollectedTables) -> None:
        self.results = results
        self.summary = summarise(results, trimmed=False)
        self.trimmed = summarise(results, trimmed=True)
        self.ranked = verdict.standings(results, self.summary)
        self.selection = selection.select_all(results, self.summary)
        self.prefixes = prefixes.summarise_prefixes(results, self.summary)
        self.published = comparison.compare(results, self.summary)
        self.titles = scenarios.titles(results)
        self.grids = scenarios.grids(results)

    @property
    def trimming_note(self) -> str:
        """The study's rule for trimming, as a sentence."""
        share = self.results.study["trim"]
        if not share:
            return "Trimming is switched off."
        return (
            f"Trimming drops the lowest and highest {share * 100:g}% of a cell's estimates, "
            f"rounded down, so it drops nothing below {math.ceil(1 / share)} replications."
        )
