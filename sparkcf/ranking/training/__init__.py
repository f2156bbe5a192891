"""Learning the signals and the reranker on held-out rows. `steps` lists the steps."""
