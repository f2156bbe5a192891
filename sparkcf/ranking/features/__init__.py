"""What the reranker reads of each candidate."""
