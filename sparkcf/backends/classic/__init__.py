"""The backend for a Spark session that has RDDs and a JVM."""
