"""Makes changes to a loaded model that can be undone, so that a fast path which fails its trial leaves no trace."""

import contextlib
from typing import Any


class Unsuitable(Exception):
    """A fast path does not apply to this model. The message says why, in words that can follow "as"."""


class Patches(contextlib.ExitStack):
    """A stack of changes. `close` undoes them, and so does the end of a `with` block."""

    def set(self, target: Any, name: str, value: Any) -> None:
        if name == "forward" and name not in vars(target):  # the class's method shows through again
            self.callback(delattr, target, name)
        else:
            self.callback(setattr, target, name, getattr(target, name))
        setattr(target, name, value)
