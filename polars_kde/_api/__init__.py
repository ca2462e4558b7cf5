"""The public methods: their signatures, their argument checks, and the estimator that each call stands for."""
