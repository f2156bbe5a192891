"""Predictions and lists from any trained model.

`core` makes the lists, and knows nothing of Spark. The modules beside it are the Spark jobs: each reads its tables,
binds the `rules`, and maps the core over the shards of users.
"""
