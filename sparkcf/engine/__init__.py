"""Running numpy functions over shards, on Spark or in one process."""
