"""Spark Connect: DataFrames and Arrow alone, with no RDD, broadcast, accumulator or JVM."""
