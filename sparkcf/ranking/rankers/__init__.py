"""What a ranker is, and those that need no reranker: by exposure, trend, popularity and predicted rating."""
