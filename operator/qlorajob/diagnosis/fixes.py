"""Words a cause's fix for one job, or for a saved log."""

import re
from collections.abc import Container, Mapping

from qlorajob.diagnosis.redaction import clean

_FIELD = re.compile(r"`(spec\.[\w.-]+)`")
_SENTENCE_END = re.compile(r"(?<=\.) (?=[A-Z])")
_SETS = re.compile(r"`(spec\.[\w.-]+)` to (\[[\w-]+\]|[\w-]+)(?! or )")
_LOWERS = re.compile(r"[Ll]ower `(spec\.[\w.-]+)`")
_UNSETS = re.compile(r"(?:in place of|variables from) `(spec\.[\w.-]+)`")
_NOTHING_LEFT = "The settings that usually cure this are in force already, so start from the evidence."


def worded(fix: str, values: Mapping[str, str], given: Container[str]) -> str:
    """Show each field's current value, and leave out each sentence whose advice the job already follows.

    `values` has the value in force for each field, and `given` the fields that the manifest sets.
    """

    def with_value(match: re.Match[str]) -> str:
        return f"{match[1]} (now {clean(values[match[1]], 100)})" if match[1] in values else match[1]

    def is_followed(sentence: str) -> bool:
        return (
            any(values.get(path) == value for path, value in _SETS.findall(sentence))
            or any(values.get(path) == "1" for path in _LOWERS.findall(sentence))
            or any(path not in given for path in _UNSETS.findall(sentence))
        )

    kept = [sentence for sentence in _SENTENCE_END.split(fix) if not (values and is_followed(sentence))]
    return _FIELD.sub(with_value, " ".join(kept)) or _NOTHING_LEFT
