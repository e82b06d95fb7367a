"""The error that ends a command with exit code 2."""

EXIT_CODE = 2


class UsageError(Exception):
    """A command was called wrongly or cannot read a file. The message is the one line that the user sees."""
