"""Scoring without Spark: a model, bound rules and a block of users in Arrow go in, and lists in Arrow come out.

    version = open_stored_version(ModelFolder(ArrowLocation(None, path)))
    model = ScoringModel.of(version.pipeline, version.manifest, late_tables)
    request = make_request(version.manifest, model.scorer, top_k=10)
    block = {STORED: version.user_rows(), **late_tables}
    batches = [lists.to_arrow() for lists in user_lists(model, block, request, BoundRules())]

`block.py` says which tables a block may hold. `make lint` checks that nothing here imports Spark, even indirectly.
"""
