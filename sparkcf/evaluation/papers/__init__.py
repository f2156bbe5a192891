"""The experiments of the two papers. Each fit is small, and runs as one Spark task."""
