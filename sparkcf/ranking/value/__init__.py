"""Ranking by value: what each pair is worth, how far that should move an order, and the training of both."""
