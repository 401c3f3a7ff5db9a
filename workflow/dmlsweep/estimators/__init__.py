"""From a data set to estimates of the effect."""
