"""The quality gate: whether a new version may replace the served one."""
