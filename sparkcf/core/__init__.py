"""What every layer speaks of: interactions, ids, the task and settings. Nothing here imports Spark."""
