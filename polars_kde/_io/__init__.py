"""Between Polars and the engine: columns in, passes over the rows, and tidy frames out."""
