"""Whether a method can honour these data, and whether they identify the effect."""
