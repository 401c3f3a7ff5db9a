"""Everything that the tables, the figures and the page are drawn from, worked out once."""

from dmlsweep.report import prefixes, scenarios, selection, verdict
from dmlsweep.report.collected import CollectedTables
from dmlsweep.report.measures import summarise
from dmlsweep.report.papers import comparison


class Analysis:
    def __init__(self, results: CollectedTables) -> None:
        self.results = results
        self.summary = summarise(results, trimmed=False)
        self.trimmed = summarise(results, trimmed=True)
        self.ranked = verdict.standings(results, self.summary)
        self.selection = selection.everything(results, self.summary)
        self.prefixes = prefixes.longest_run(results, self.summary)
        self.published = comparison.compare(results, self.summary)
        self.titles = scenarios.titles(results)
        self.families = scenarios.families(results)

    @property
    def trimming(self) -> str:
        share = self.results.study["trim"]
        if not share:
            return "Trimming is switched off."
        rule = f"Trimming drops the lowest and highest {share * 100:g}% of a cell's estimates"
        return f"{rule}, rounded down, so it drops nothing below {-int(-1 // share)} replications."
