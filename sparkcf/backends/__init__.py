"""Where work runs and files lie: on classic Spark, or in one process."""
