"""Kernels, and their sums over the rows at any points."""
