"""Fills the pages' templates. All text is escaped, and a page's policy allows nothing but its own style sheet."""

import base64
import hashlib
from typing import Any

import jinja2

from qlorajob.reporting import scales, wording


def _visible(value: Any) -> Any:
    """What a macro has rendered is no plain string, and has been through here already."""
    return wording.visible(value) if type(value) is str else value


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    finalize=_visible,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.globals["NOT_RECORDED"] = wording.NOT_RECORDED
_TEMPLATES.filters |= {
    "amount": wording.amount,
    "counted": wording.counted,
    "duration": wording.duration,
    "loss": wording.loss,
    "setting": wording.setting,
    "tick": scales.label,
    "whole": lambda number: wording.NOT_RECORDED if number is None else f"{number:,}",
}


def fill(template: str, **values: Any) -> str:
    style = _TEMPLATES.get_template("style.css").render()
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    return _TEMPLATES.get_template(template).render(style=style, style_digest=digest, **values)
