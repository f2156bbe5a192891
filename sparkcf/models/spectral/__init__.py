"""Kernel collaborative filtering with spectral regularisation, after Abernethy, Bach, Evgeniou and Vert."""
