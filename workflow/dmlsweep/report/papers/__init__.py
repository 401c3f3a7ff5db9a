"""Our results against those of the papers that the package reproduces.

transcribed/ holds the papers' figures. `settings` states what the papers ran, and finds a study's
cells that ran the same. `comparison` tests whether the two sets of results agree.
"""
