"""How the engine sees rows, and the summaries that every estimator shares."""
