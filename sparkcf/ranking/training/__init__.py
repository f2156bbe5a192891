"""Learning the signals and the reranker on held-out rows. `ranker_steps` lists the steps."""
