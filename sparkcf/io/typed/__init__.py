"""Reading parquet, ORC and JSON Lines, which bring their own columns and types."""
