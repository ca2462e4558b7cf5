"""The package's one error and one warning."""


class KdeError(ValueError):
    """An argument, a column or a value that cannot be used. The message names it and what is accepted."""


class KdeWarning(UserWarning):
    """Rows were left out, or a group could not be estimated."""
