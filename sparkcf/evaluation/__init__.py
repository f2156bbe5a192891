"""Judging a model on a test table, and splitting a table to get one."""
