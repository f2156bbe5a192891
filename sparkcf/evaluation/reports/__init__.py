"""What `evaluate`, `compare`, `tune` and `reproduce` show to a person."""
