"""Everything in released_surface.yaml must still exist and be called in the same way."""

import functools
import importlib
import inspect
import json
from pathlib import Path

import click
import pytest
import yaml

from qlorajob.api import crd
from qlorajob.cli.commands import qlorajob
from qlorajob.diagnosis.catalogue import causes
from tests.support.jobs import ROOT

RELEASED = yaml.safe_load(Path(__file__).with_name("released_surface.yaml").read_text())


@pytest.mark.parametrize("name", RELEASED["commands"])
def test_a_command_keeps_its_arguments_flags_and_defaults(name):
    command, released = qlorajob.commands[name], RELEASED["commands"][name]
    arguments = [parameter for parameter in command.params if isinstance(parameter, click.Argument)]
    # A call that was complete must still be: it gives each released argument and flag that was required.
    words = ["x" for key, default in released.items() if key.isupper() and default is None]
    words += ["--gpu-memory=1Gi"] * ("--gpu-memory" in released)
    values = command.make_context(name, words).params
    by_flag = {flag: parameter for parameter in command.params for flag in parameter.opts}
    for key, default in released.items():
        (parameter,) = [arguments.pop(0)] if key.isupper() else {by_flag[flag] for flag in key.split()}
        assert parameter.required or (values[parameter.name] or None) == default, key


def parameters_of(function):
    return [
        "*" * (each.kind == each.KEYWORD_ONLY) + each.name + "?" * (each.default is not each.empty)
        for each in inspect.signature(function).parameters.values()
    ]


@pytest.mark.parametrize("module", RELEASED["api"])
def test_the_api_keeps_its_names_and_signatures(module):
    for entry in RELEASED["api"][module].split():
        path, _, parameters = entry.removesuffix(")").partition("(")
        *owners, name = path.split(".")
        owner = functools.reduce(getattr, owners, importlib.import_module(f"qlorajob.api.{module}"))
        fields = getattr(owner, "model_fields", None) or getattr(owner, "__dataclass_fields__", {})
        assert name in fields or hasattr(owner, name), entry
        if entry.endswith(")"):
            before, now = list(filter(None, parameters.split(","))), parameters_of(getattr(owner, name))
            assert now[: len(before)] == before, entry
            assert all(added.endswith("?") for added in now[len(before) :]), entry


def paths_in(schema, definitions, prefix=""):
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]]
    for inner in [*schema.get("anyOf", []), *filter(None, [schema.get("items")])]:
        yield from paths_in(inner, definitions, prefix)
    for name, child in schema.get("properties", {}).items():
        yield prefix + name
        yield from paths_in(child, definitions, f"{prefix}{name}.")


def released_paths(section):
    return {f"{parent}.{name}".lstrip(".") for parent, names in RELEASED[section].items() for name in names.split()}


def test_the_chart_keeps_its_values():
    schema = json.loads((ROOT / "charts/qlorajob/values.schema.json").read_text())
    assert released_paths("values") - set(paths_in(schema, schema["$defs"])) == set()


def test_the_spec_and_the_status_keep_their_fields():
    schema = crd.definition()["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    assert released_paths("fields") - set(paths_in(schema, {})) == set()


def test_every_reason_is_still_a_cause():
    assert set(RELEASED["reasons"].split()) - set(causes()) == set()
