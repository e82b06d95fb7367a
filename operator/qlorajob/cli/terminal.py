"""Sets up rich for standard output."""

import sys

from rich.console import Console

_UNLIMITED_WIDTH = 2**20


def console() -> Console:
    """Return a console that never reads text as markup, and never wraps, crops or colours piped output."""
    on_terminal = sys.stdout.isatty()
    return Console(
        force_terminal=on_terminal,
        force_interactive=None if on_terminal else False,
        width=None if on_terminal else _UNLIMITED_WIDTH,
        markup=False,
        emoji=False,
        highlight=False,
    )
