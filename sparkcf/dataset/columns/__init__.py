"""Which column of a table holds what. After this, nothing knows the user's names."""
