"""The search for confounding terms."""
