"""Describes an exception by its structure: who raised it, in which phase, in what manner and about what."""

import re
from dataclasses import dataclass
from enum import StrEnum

from qlorajob.diagnosis import origins
from qlorajob.diagnosis.incidents import Incident
from qlorajob.diagnosis.origins import Origin

_BUILTIN_TYPES = "NoneType|bool|bytes|dict|float|int|list|set|str|tuple"
_MISSING = re.compile(
    rf"""(?:AttributeError:\ |Error:\ (?=\S+\ object\ has\ no\ attribute))(?!'?(?:{_BUILTIN_TYPES})'?\ object)
    | NameError:
    | (?:Type)?Error:.{{0,200}}(?:unexpected\ keyword|positional\ argument|keyword-only\ argument|multiple\ values\ for
        | '(?:method|function|property)'\ object\ is\ not|incompatible\ function\ arguments|abstract\ class)
    | RuntimeError:.{{0,80}}expected\ at\ most\ \d+\ argument""",
    re.VERBOSE,
)
_SLIP_TYPES = {
    *("AttributeError", "IndexError", "KeyError", "OverflowError", "RecursionError", "StopIteration", "SyntaxError"),
    *("UnboundLocalError", "UnicodeDecodeError", "UnicodeEncodeError", "ZeroDivisionError", "JSONDecodeError"),
}
_SLIP_MESSAGES = re.compile(
    r"NoneType|object (?:is not|does not|cannot be|has no)|unsupported operand|not supported between|indices must be"
    r"|values to unpack|cannot unpack|is not in list|substring not found|invalid literal|could not convert|unhashable"
    r"|can(?:'t|not) (?:pickle|multiply|concat)|can only (?:concatenate|join)|is not JSON serializable|has no len"
    r"|arg is an empty|argument (?:of type|after|must be)|changed size during|truth value of|must be str, not"
    r"|^not a string"
)
_REFUSAL_TYPES = {
    "AssertionError",
    "Exception",
    "NotImplementedError",
    "TypeError",
    "ValueError",
    "ValidationError",
    "Error",
}
_PLACES = re.compile(r"\w+://\S+|(?<![\w'\"])['\"]?\.{0,2}/[\w./@+-]+|\b[\w.-]+/\w+[.-][\w./-]+")
_WORD = re.compile(r"[A-Z]?[a-z]+\d*|[A-Z]+\d*(?![a-z])|[\u4e00-\u9fff]")
# An option as a message spells it: --flag, `name`, name=value or snake_case.
_SETTING = re.compile(r"(?<![\w-])--[a-z]|`[\w.]+(?:=[^`]*)?`|\b[a-z_]+=\S|\b[a-z]+(?:_[a-z][a-z\d]*)+\b(?!\()")
_LONGEST_MESSAGE = 400


class Manner(StrEnum):
    """How an exception came about."""

    MISSING = "missing"
    """An attribute, a name or a parameter that one piece of code expects of another is not there."""
    SLIP = "slip"
    """Python itself raised it, because code met a value that its author had not foreseen."""
    REFUSAL = "refusal"
    """Code checked what it was given, and said in a sentence what is wrong with it."""
    OTHER = "other"


@dataclass(frozen=True)
class Anatomy:
    """What the rules of rules.toml can ask about an exception."""

    type_name: str
    """The exception's class, with its module if the log gives one."""
    manner: Manner
    words: str
    """The words of its message, in lower case, with a space around each. Paths are left out."""
    names_a_setting: bool
    origin: Origin
    places: list[str]
    """Each frame as "file:function"."""
    has_counterpart: bool
    """True if the supervisor found that an installed library lacks what it asked for."""
    is_users_own: bool
    """True if the user's code raised it with a `raise` or an `assert` of its own."""


def of(incident: Incident) -> Anatomy:
    type_name, _, message = " ".join(incident.lines)[:_LONGEST_MESSAGE].partition(":")
    message = _PLACES.sub(" ", message).strip()
    is_deliberate = incident.source_line.startswith(("raise ", "assert "))
    words = _WORD.findall(message or incident.source_line)
    origin = origins.of(incident.frames)
    return Anatomy(
        type_name=type_name,
        manner=_manner(incident.type_name, message, is_deliberate),
        words=f" {' '.join(words).lower()} ",
        names_a_setting=bool(_SETTING.search(message)),
        origin=origin,
        places=[frame.place for frame in incident.frames],
        has_counterpart=incident.counterpart is not None,
        is_users_own=is_deliberate and origin.is_users and origin.raised_at == incident.frames[-1],
    )


def _manner(type_name: str, message: str, is_deliberate: bool) -> Manner:
    is_sentence, is_long = len(message.split()) > 1, len(message.split()) > 5
    if _MISSING.match(f"{type_name}: {message}"):
        return Manner.MISSING
    if (is_deliberate and is_sentence and type_name != "AttributeError") or (type_name == "KeyError" and is_long):
        return Manner.REFUSAL
    if type_name in _SLIP_TYPES or _SLIP_MESSAGES.search(message):
        return Manner.SLIP
    return Manner.REFUSAL if is_sentence and type_name in _REFUSAL_TYPES else Manner.OTHER
