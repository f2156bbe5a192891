"""The second stage: ordering each query's candidates by their features."""
