"""Global least squares on a basis in x, with controls and fixed effects: `series` and `binscatter`."""
