"""The numerical engine: NumPy and SciPy only, vectorised across groups."""
