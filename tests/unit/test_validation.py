import pytest
from hypothesis import given
from hypothesis import strategies as st

from qlorajob.api import manifest as manifests
from qlorajob.planning.findings import InvalidJob
from qlorajob.planning.validation import validate
from tests.support.bad_specs import REFUSED_AT_APPLY, REFUSED_BY_PLANNING
from tests.support.jobs import ROOT, manifest


def findings(job):
    with pytest.raises(InvalidJob) as raised:
        validate(job)
    return {finding.path: finding.message for finding in raised.value.findings}


@pytest.mark.parametrize(("spec", "path"), REFUSED_AT_APPLY + REFUSED_BY_PLANNING)
def test_a_bad_field_is_named(spec, path):
    assert list(findings(manifest(**spec))) == [path]


def test_findings_of_both_kinds_come_at_once():
    job = manifest("Bad_Name", lora={"rnak": 8}, output=None, pod={"env": [{"name": "RANK"}]})
    found = findings(job)
    assert set(found) == {"metadata.name", "spec.lora.rnak", "spec.output", "spec.pod.env[0].name"}
    assert "did you mean rank?" in found["spec.lora.rnak"]


def test_a_script_needs_no_model():
    assert validate(
        manifest(model=None, dataset=None, output=None, script={"uri": "configmap://code/a.py"})
    ).spec.script


@pytest.mark.parametrize("path", sorted((ROOT / "examples").glob("*.yaml")), ids=lambda path: path.name)
def test_examples_are_valid(path):
    (job,) = manifests.jobs_among(manifests.documents(path.read_bytes()))
    assert validate(job).name == job["metadata"]["name"]


TYPED = "apiVersion: qlorajob.dev/v1alpha1\nkind: QLoraJob\nmetadata: {name: x}\nspec:\n  lora:\n  script: {uri: 'file:///é.py'}\n  training: {learningRate: 2e-4}\n"  # noqa: E501


@pytest.mark.parametrize(
    "content",
    [
        TYPED.encode(),
        TYPED.replace("\n", "\r\n").encode("utf-8-sig"),
        TYPED.encode("utf-16"),
        f"---\n# nothing\n---\nkind: ConfigMap\n---\n{TYPED}---\n".encode(),
    ],
)
def test_yaml_is_read_as_kubectl_reads_it(content):
    (job,) = manifests.jobs_among(manifests.documents(content))
    spec = validate(job).spec
    assert (spec.training.learning_rate, spec.script.uri, spec.lora.rank) == (0.0002, "file:///é.py", 16)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"a: 1\nb: [", "line 2"),
        (b"a: 1\na: 2", "'a' is set twice"),
        (b"just words", "objects"),
        (b"\xff\x00\x80", "text"),
    ],
)
def test_unreadable_yaml_says_why(content, words):
    with pytest.raises(manifests.ManifestError, match=words):
        manifests.documents(content)


KEYS = st.sampled_from(["pod", "env", "name", "uri", "script", "resources", "limits", "cpu", "lora", "rank", "x", 1])
VALUES = st.recursive(
    st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=8,
)


@given(VALUES)
def test_any_spec_gets_findings_and_never_a_crash(spec):
    assert findings(manifest() | {"spec": spec})
