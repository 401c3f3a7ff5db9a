"""From a user's table to a Data, and from estimates back to the user."""
