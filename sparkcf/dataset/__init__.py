"""From opened tables to a `Dataset`: checked, indexed shards."""
