"""From a file to a pandas table."""
