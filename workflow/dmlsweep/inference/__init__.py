"""From influence values to variances and intervals, also across splits and imputations."""
