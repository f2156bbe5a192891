"""Array plumbing that the models and the rankers share: batches, sparse matrices, compiling and rounding."""
