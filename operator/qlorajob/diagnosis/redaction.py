"""Removes credentials and control characters from log text before it enters a status or an event.

Far more people can read those than can read the pod's log.
"""

import re

REDACTED = "[redacted]"
_KEY_WORD = r"token|secret|credentials?|signature|(?<![a-z])sig|(?:api|access|secret|private|account)[_-]?key(?:_?id)?"
_PASSWORD_WORD = r"password|passwd|passphrase|(?<=_)pass|(?<![a-z])pwd"
_SECRET_WORD = f"{_KEY_WORD}|{_PASSWORD_WORD}"
_NAME = rf"(?<!pad_)(?<!eos_)(?<!bos_)(?<!unk_)(?<!image_)(?:{_SECRET_WORD})"
# In each pattern, the one group that matches is the secret and ends the match.
_SECRETS = tuple(
    re.compile(pattern)
    for pattern in (
        r"://([^/\s:]{0,200}:(?!\d{1,5}/)\S{1,400}|[^/\s]{1,400})(?=@[\w\[])",
        r"(?i)\b(?:bearer|basic|authorization['\"]?:\s*['\"]?token)\s+(?=\S*[\d=])([\w.~+/=-]{8,})",
        rf"(?i){_NAME}\\?['\"]? ?[=:] ?\\?(?:'((?:\\.|[^'\\]){{4,}})|\"((?:\\.|[^\"\\]){{4,}}))",
        rf"(?i){_NAME}['\"]?(?: ?= ?|: ?(?=\S*\d))(?!['\"=\\])([^\s&]{{3,}}[^\s'\"&,;)])",
        r"(?i)(?:password|passwd): (?!['\"])(\S{4,})",
        rf"(?i)--(?:[\w-]{{0,30}}[_-])?(?:{_SECRET_WORD})['\",]*\s+['\"]?([^\s'\",]{{4,}})",
        r"\b((?:hf_|api_org_|gh[pousr]_|github_pat_|wandb_v1_)(?=\w*[A-Z\d])\w{16,}|hf_[a-z]{30,}|(?:sk|glpat|xox[abp])-[\w-]{16,})",
        r"\b((?:AKIA|ASIA)[A-Z0-9]{16}|AIza[\w-]{30,}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)",
        r"-----BEGIN [A-Z ]*PRIVATE KEY-----(.*)",
    )
)
_LONGEST_INPUT = 4000


def clean(text: str, limit: int) -> str:
    """Return one printable line of at most `limit` characters. It is redacted first, so no secret is cut in two."""
    words = text[:_LONGEST_INPUT].split()
    text = " ".join("".join(filter(str.isprintable, word)) for word in words)
    for pattern in _SECRETS:
        text = pattern.sub(lambda match: match[0][: match.start(match.lastindex or 0) - match.start()] + REDACTED, text)
    return text if len(text) <= limit else text[: limit - 3] + "..."
