"""Looks at processes that may end at any moment."""

import psutil


def command_of(pid):
    """Return the words of its command line. There are none once it has ended, even if it is still a zombie."""
    try:
        return psutil.Process(pid).cmdline()
    except psutil.NoSuchProcess:
        return []
