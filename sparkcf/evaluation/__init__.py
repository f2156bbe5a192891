"""Judging models: metrics on a test table, comparing, tuning and the papers' experiments."""
