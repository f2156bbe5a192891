"""Measuring, comparing and tuning models."""
