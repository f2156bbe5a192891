"""From a model to lists: queries -> retrieval -> features -> reranking -> rules. `pipeline` ties the stages together.

`signals` score items for both retrieval and the features, and `training` learns the signals and the reranker.
"""
