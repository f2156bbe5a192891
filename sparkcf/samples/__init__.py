"""Data to try things on: generated, or from a MovieLens download."""
