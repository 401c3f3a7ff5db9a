"""The report's tables, for the page and for LaTeX."""
