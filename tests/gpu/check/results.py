"""The file of results. Each figure is written as soon as it is known, so a run that is cut short keeps what it has."""

import json
from datetime import UTC, datetime


class Results:
    def __init__(self, path):
        self.path = path

    def read(self):
        return json.loads(self.path.read_text()) if self.path.exists() else {"version": 1, "parts": {}}

    def begin(self, part):
        self._write(part, {"outcome": "unfinished", "started": datetime.now(UTC).isoformat(timespec="seconds")})

    def update(self, part, **figures):
        self._write(part, self.read()["parts"][part] | figures)

    def summary(self, names):
        parts = self.read()["parts"]
        return "\n".join(f"{name:<20}{parts[name]['outcome']:<10}{parts[name]['seconds']:>4} s" for name in names)

    def _write(self, part, content):
        document, partial = self.read(), self.path.with_suffix(".partial")
        document["parts"][part] = content
        partial.write_text(json.dumps(document, indent=2) + "\n")
        partial.replace(self.path)
