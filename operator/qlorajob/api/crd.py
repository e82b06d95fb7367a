"""Builds the CustomResourceDefinition from the models."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from qlorajob.api import names
from qlorajob.api.base import Model, Rule
from qlorajob.api.spec import Spec
from qlorajob.api.status import Status

Schema = dict[str, Any]

_COLUMNS = (
    ("Phase", "string", ".status.phase"),
    ("Step", "integer", ".status.progress.step"),
    ("Loss", "number", ".status.progress.loss"),
    ("Attempt", "integer", ".status.attempt"),
    ("Reason", "string", ".status.reason"),
    ("Age", "date", ".metadata.creationTimestamp"),
)
_WIDE_COLUMNS = (
    ("Pods", "integer", ".status.pods"),
    ("Rank", "integer", ".status.failure.rank"),
    ("Message", "string", ".status.message"),
)


class _WithRules(GenerateJsonSchema):
    """A schema generator that adds each model's CEL rules."""

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        result = super().model_schema(schema)
        if rules := schema["cls"].rules:
            result["x-kubernetes-validations"] = [_validation(rule) for rule in rules]
        return result


def _validation(rule: Rule) -> Schema:
    return {"rule": rule.expression, "fieldPath": f".{rule.field}", "message": rule.message}


def _structural(node: Schema, definitions: dict[str, Schema]) -> Schema:
    """Rewrite a JSON Schema as a structural schema, the subset that Kubernetes accepts in a CRD."""
    node = dict(node)
    if "anyOf" in node:
        (choice,) = (option for option in node.pop("anyOf") if option.get("type") != "null")
        node = choice | node
    if "$ref" in node:
        node = definitions[node.pop("$ref").rpartition("/")[2]] | node
    node.pop("title", None)
    if "const" in node:
        node["enum"] = [node.pop("const")]
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if exclusive in node:
            node[bound], node[exclusive] = node[exclusive], True
    if node.get("default") in (None, [], {}):
        node.pop("default", None)
    if "properties" in node:
        node.pop("additionalProperties", None)
        node["properties"] = {name: _structural(child, definitions) for name, child in node["properties"].items()}
        # Kubernetes applies a nested default only if its parent exists.
        if node.pop("default", None) and any("default" in child for child in node["properties"].values()):
            node["default"] = {}
    if node.get("additionalProperties") == {"$ref": "#/$defs/JsonValue"}:
        node["x-kubernetes-preserve-unknown-fields"] = bool(node.pop("additionalProperties"))
    for key in ("items", "additionalProperties"):
        if key in node:
            node[key] = _structural(node[key], definitions)
    return node


def schema_of(model: type[Model]) -> Schema:
    """Return a model's schema in the form that a CRD takes."""
    schema = model.model_json_schema(schema_generator=_WithRules)
    return _structural(schema, schema.pop("$defs"))


def definition() -> Schema:
    """Return the CustomResourceDefinition of QLoraJob."""
    columns: list[Schema] = [{"name": name, "type": kind, "jsonPath": path} for name, kind, path in _COLUMNS]
    columns += [{"name": name, "type": kind, "jsonPath": path, "priority": 1} for name, kind, path in _WIDE_COLUMNS]
    schema = {
        "type": "object",
        "description": "A QLoRA fine-tuning run on any number of GPUs.",
        "required": ["spec"],
        "properties": {
            "apiVersion": {"type": "string"},
            "kind": {"type": "string"},
            "metadata": {
                "type": "object",
                "properties": {"name": {"type": "string", "maxLength": names.MAX_NAME_LENGTH}},
            },
            "spec": schema_of(Spec),
            # With observedGeneration -1 from the start, GitOps tools never take a new job for a healthy one.
            "status": schema_of(Status) | {"default": {}},
        },
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{names.PLURAL}.{names.GROUP}"},
        "spec": {
            "group": names.GROUP,
            "scope": "Namespaced",
            "names": {
                "kind": names.KIND,
                "plural": names.PLURAL,
                "singular": names.KIND.lower(),
                "shortNames": ["qlj"],
            },
            "versions": [
                {
                    "name": names.VERSION,
                    "served": True,
                    "storage": True,
                    "subresources": {"status": {}},
                    "additionalPrinterColumns": columns,
                    "schema": {"openAPIV3Schema": schema},
                }
            ],
        },
    }
