"""Removes credentials and control characters from log text before it enters a status or an event.

Far more people can read those than can read the pod's log.
"""

import re

REDACTED = "[redacted]"
_SECRET_WORD = (
    r"token|secret|password|passwd|credentials?|signature|sig|(?:api|access|secret|private|account)[_-]?key(?:_id)?"
)
# In each pattern, the one group is the secret and ends the match.
_SECRETS = tuple(
    re.compile(pattern)
    for pattern in (
        r"://([^/\s]{1,400})(?=@[\w\[])",
        r"(?i)\b(?:bearer|basic|authorization['\"]?:\s*['\"]?token)\s+(?=\S*[\d=])([\w.~+/=-]{8,})",
        rf"(?i)(?<![a-z])(?<!pad_)(?<!eos_)(?<!bos_)(?:{_SECRET_WORD})['\"]?"
        r"(?:=|: ?(?=['\"]|\S*\d))\s?['\"]?([^\s'\"&,;)]{4,})",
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
        text = pattern.sub(lambda match: match[0][: match.start(1) - match.start()] + REDACTED, text)
    return text if len(text) <= limit else text[: limit - 3] + "..."
