"""Kernel density estimates, and draws from them."""
