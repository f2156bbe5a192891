"""The best users for each item."""
