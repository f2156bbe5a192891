"""From a user's history and any model to a list."""
