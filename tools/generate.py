"""Write the files that are derived from the API's models and from causes.toml.

With --check, write nothing, and fail if any of them is out of date.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from chart_values import Values
from qlorajob.api import crd, names
from qlorajob.api.report import Report
from qlorajob.api.spec import Spec
from qlorajob.api.status import Status
from qlorajob.diagnosis.catalogue import Depth, Then, causes
from qlorajob.lifecycle import remedies

ROOT = Path(__file__).parent.parent
_THEN = {
    Then.FAIL: "the job fails at once",
    Then.RETRY: "the job is retried, unless this happens twice in a row at the same step",
    Then.RETRY_ALWAYS: "the job is retried",
    Then.RETRY_ONCE: "the job is retried once",
    Then.RESUME: "the job resumes, and this does not count against `maxRetries`",
    Then.WAIT: "the job waits and shows this reason. It fails if it has not started within `startTimeoutSeconds`",
}
_DEPTH = {
    Depth.ROOT: "",
    Depth.SHALLOW: " This is reported only if no deeper cause is found.",
    Depth.SHARED: " A peer's failure can cause this, so it is reported only if no pod has an error of its own.",
    Depth.SYMPTOM: " This is usually a symptom, so it is reported only if no pod shows another cause.",
}
_REFERENCE_INTRODUCTION = """\
This page lists every field of a QLoraJob. To look one up from a terminal, run a command like this:

```sh
kubectl explain qlj.spec.training.batchSize
```

A manifest has `apiVersion: qlorajob.dev/v1alpha1` and `kind: QLoraJob`, and `qlj` is the resource's short name. A job's
name can have at most 63 characters. Once a job exists, you can change only `pod`, `failurePolicy`, `suspend`,
`activeDeadlineSeconds` and `ttlSecondsAfterFinished`.

`make generate` writes this page from the models in `operator/qlorajob/api/`."""
_CAUSES_INTRODUCTION = """\
When a job fails, its `status.failure.reason` is one of the causes on this page. To see which one, run:

```sh
kubectl get qlj support-bot --output jsonpath='{.status.failure.reason}'
```

Each entry says what went wrong, what happens to the job, and how to fix it. [Diagnosis](diagnosis.md) explains how the
cause is chosen, and which causes are tested only from log text.

`make generate` writes this page from `operator/qlorajob/diagnosis/causes.toml`."""
_BOUNDS = {"minimum": "from", "maximum": "to", "maxLength": "characters", "maxItems": "items", "maxProperties": "keys"}


def _limits(schema: dict[str, Any]) -> str:
    if "enum" in schema:
        return ", ".join(f"`{value}`" for value in schema["enum"])
    words = [schema.get("type", "quantity")]
    for key, word in _BOUNDS.items():
        if key in schema and key in ("minimum", "maximum"):
            exclusive = schema.get(f"exclusive{key.capitalize()}")
            words.append(f"{ ({'from': 'above', 'to': 'below'}[word] if exclusive else word) } {schema[key]}")
        elif key in schema:
            words.append(f"of up to {schema[key]} {word}")
    return " ".join(words)


def _rows(path: str, schema: dict[str, Any]) -> Iterator[str]:
    for name, child in schema.get("properties", {}).items():
        default = "required" if name in schema.get("required", ()) and path.startswith("spec") else ""
        if child.get("default", {}) != {}:
            default = f"`{yaml.safe_dump([child['default']], default_flow_style=True).strip()[1:-1]}`"
        yield f"| `{path}.{name}` | {_limits(child)} | {default} | {' '.join(child['description'].split())} |"
        if f"{path}.{name}" not in ("status.attempts[].failure", "spec.pod.affinity"):
            yield from _rows(f"{path}.{name}[]", child["items"]) if "items" in child else _rows(f"{path}.{name}", child)


def _reference() -> Iterator[str]:
    yield "# QLoraJob reference\n"
    yield _REFERENCE_INTRODUCTION
    for title, model in (("spec", Spec), ("status", Status)):
        yield f"\n## {title}\n\n| Field | Values | Default | Meaning |\n|---|---|---|---|"
        yield from _rows(title, crd.schema_of(model))


def _causes() -> Iterator[str]:
    yield "# Causes\n"
    yield _CAUSES_INTRODUCTION
    for reason, cause in sorted(causes().items()):
        yield f"\n## {reason}\n\n{cause.summary[0].upper()}{cause.summary[1:]}.{_DEPTH[Depth(cause.depth)]}\n"
        outcome = _THEN[Then(cause.then)]
        if reason in remedies.CURABLE:
            outcome = f"The operator tries [a remedy](healing.md#remedies) if one applies. Otherwise, {outcome}"
        yield f"- What happens: {outcome[0].upper()}{outcome[1:]}."
        yield f"- Fix: {cause.fix}"
        if cause.script_fix:
            yield f"- Fix in your own script: {cause.script_fix}"
        for case in cause.cases.values():
            if case.fix != cause.fix:
                yield f"- If {case.summary}: {case.fix}"


def _editor_schema() -> dict[str, Any]:
    """Build the JSON Schema for editors. Unlike the CRD, it refuses unknown fields, so a misspelling gets marked."""
    spec = Spec.model_json_schema()
    properties = {
        "apiVersion": {"const": names.API_VERSION},
        "kind": {"const": names.KIND},
        "metadata": {"type": "object"},
    }
    definitions = spec.pop("$defs")
    return {
        "title": names.KIND,
        "required": [*properties, "spec"],
        "properties": properties | {"spec": spec},
        "$defs": definitions,
    }


def _json_schema(schema: dict[str, Any]) -> str:
    return json.dumps({"$schema": "http://json-schema.org/draft-07/schema#", **schema}, indent=1) + "\n"


def generated() -> dict[str, str]:
    definition = "# Generated from operator/qlorajob/api/ by `make generate`.\n"
    definition += yaml.safe_dump(crd.definition(), sort_keys=False, width=120)
    return {
        "crds/qlorajobs.qlorajob.dev.yaml": definition,
        "charts/qlorajob/files/crd.yaml": definition,
        "charts/qlorajob/values.schema.json": _json_schema(Values.model_json_schema()),
        "deploy/qlorajob.schema.json": _json_schema(_editor_schema()),
        "deploy/report.schema.json": _json_schema(Report.model_json_schema()),
        "docs/reference.md": "\n".join(_reference()) + "\n",
        "docs/causes.md": "\n".join(_causes()) + "\n",
    }


def main() -> None:
    for name, content in generated().items():
        path = ROOT / name
        if "--check" not in sys.argv:
            path.write_text(content, encoding="utf-8")
        elif not path.exists() or path.read_text(encoding="utf-8") != content:
            sys.exit(f"{name} is out of date: run `make generate`")


if __name__ == "__main__":
    main()
