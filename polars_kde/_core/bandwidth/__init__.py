"""Choosing bandwidths. Every rule finds the Gaussian's, and other kernels get the one that smooths as much."""
