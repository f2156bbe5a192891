"""Predictions and lists from any trained model, computed on the executors."""
