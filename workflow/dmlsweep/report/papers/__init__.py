"""Our results against the papers'."""
