"""The shop's own features, from `--features`. Training and scoring read them alike.

    tables.py    finds a table's columns, on Spark; no other file here needs Spark
    rows.py      parses one shard's rows, and says when each holds
    survey.py    checks the rows against the known ids, and chooses each feature's scale
    snapshot.py  the values at one moment, as the reranker reads them
    cuts.py      a training's features, as they stood at each cut

An item's rows are sharded by item, and only their snapshot reaches the driver. Any others stay with their user.
"""
