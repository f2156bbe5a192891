"""Attributes, texts and kernels as numbers."""
