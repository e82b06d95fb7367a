"""Spells figures and users' text in the same way on pages and in terminals."""

import json
import re

NOT_RECORDED = "not recorded"
# Control characters, those that reorder the text around them, and surrogates, which cannot be encoded.
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def visible(text: str) -> str:
    """Replace each character that would act, and not show, with its escape. Newlines and tabs stay."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str) -> str:
    return visible(text).replace("\n", r"\n").replace("\t", r"\t")


def loss(value: float | None) -> str:
    if value is None:
        return "not measured"
    return f"{value:.2e}" if 0 < abs(value) < 0.001 else f"{value:.4f}"


def amount(value: float) -> str:
    """Round to three digits, or to a whole number if that has more."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def duration(seconds: float) -> str:
    hours, minutes = divmod(round(seconds) // 60, 60)
    if hours:
        return f"{hours:,} h {minutes} min"
    return f"{minutes} min {round(seconds) % 60} s" if minutes else f"{seconds:.1f} s"


def setting(value: object) -> str:
    """Spell a setting's value as a manifest would."""
    if value is None:
        return "unset"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def series(words: list[str]) -> str:
    """Join words as in "a, b and c"."""
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
