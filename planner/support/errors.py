"""The errors that tell a user of a mistake. Any other error of ours is a bug."""


class UserError(Exception):
    """Its message gives the cause and the remedy, so the command shows it in one line with no traceback."""


class UserValueError(UserError, ValueError):
    """A setting, an argument or a file has a value that cannot be used."""


class UserTypeError(UserError, TypeError):
    """A setting, an argument or an env is of a kind that cannot be used."""


class UserImportError(UserError, ImportError):
    """An optional package is missing."""
