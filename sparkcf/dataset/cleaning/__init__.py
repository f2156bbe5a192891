"""Cleaning each shard's rows, and noticing values that are not what they seem."""
