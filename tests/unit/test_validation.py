import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from qlorajob.api import manifest as manifests
from qlorajob.api import quantity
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
    for job in manifests.jobs_among(manifests.documents(path.read_bytes())):
        assert validate(job).name == job["metadata"]["name"]


TYPED = "apiVersion: qlorajob.dev/v1alpha1\nkind: QLoraJob\nmetadata: {name: x}\nspec:\n  lora:\n  script: {uri: 'file:///é.py'}\n  training: {learningRate: 2e-4}\n"  # noqa: E501


@pytest.mark.parametrize(
    "content",
    [
        TYPED.encode(),
        TYPED.replace("\n", "\r\n").encode("utf-8-sig"),
        TYPED.encode("utf-16"),
        TYPED.encode("utf-16-le"),
        TYPED.encode("utf-32"),
        f"# Réglage fin pour l'équipe française\n{TYPED}".encode("cp1252"),
        TYPED.replace("lora:", "lora: {rank: 16.0}").encode(),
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
        (b'{"a": 1, "a": 2}', "'a' is set twice"),
        (b"a:\n\tb: 1", "line 2 is indented with a tab"),
        ("a:\xa01\nb: 2".encode(), "line 1 has a no-break space"),
        (b"```yaml\na: 1\n```", "line 1 is a Markdown fence"),
        (b'// mine\n{\n"a": 1}', "line 1 is a // comment"),
        ("a: é\nb: \x1b".encode(), "line 2: the control character U.001B"),
        (b"just words", "objects"),
        (b"\xff\x00\x80", "text"),
    ],
)
def test_unreadable_yaml_says_why(content, words):
    with pytest.raises(manifests.ManifestError, match=words):
        manifests.documents(content)


@pytest.mark.parametrize(
    ("words", "encoding"),
    [
        ("Ты вежливый помощник. Отвечай на вопросы клиентов кратко и по делу.", "cp1251"),
        ("Jesteś uprzejmym asystentem. Odpowiadaj krótko i rzeczowo, proszę. Dziękuję, łączę się.", "cp1250"),
        ("あなたは親切なアシスタントです。質問に簡潔に答えてください。C:\\data ~", "cp932"),
        ("plain +ZeVnLIqe- and ~{<:Ky2;S{#,NpJ)l6HK!#~}", "ascii"),
        ("<meta charset=shift_jis> C:\\data ~", "ascii"),
        ("<meta charset=latin-1> é", "utf-8"),
        ("x" * 300_000 + " é", "utf-8"),
    ],
    ids=lambda value: ascii(value[:12]),
)
def test_text_in_a_manifest_survives_its_encoding(words, encoding):
    assert manifests.documents(f"note: {words}\n{TYPED.replace('é', 'e')}".encode(encoding))[0]["note"] == words


def test_json_may_have_tabs_nulls_and_escaped_emoji():
    content = json.dumps({"a": "🙂", "b": None, "c": 2.0}, indent="\t").encode()
    assert repr(manifests.documents(content)) == repr([{"a": "🙂", "c": 2}])


def test_a_wrong_kind_is_shown():
    with pytest.raises(manifests.ManifestError, match="only 'QLoraJob '"):
        manifests.jobs_among([{"kind": "QLoraJob "}])


def test_a_number_in_quotes_is_called_text():
    assert findings(manifest(lora={"rank": "8"})) == {"spec.lora.rank": "must be a whole number, not text"}


def test_quantities_have_their_kubernetes_values():
    expected = {"2": 2, "500m": 0.5, ".5k": 500, "1e3": 1000, "1E3": 1000, "2G": 2e9, "1.5Gi": 3 * 2**29, "1Ki": 1024}
    assert {text: quantity.amount(text) for text in expected} == expected


@pytest.mark.parametrize("text", ["", "Gi", "16GB", "16 Gi", "16K", "-1", "inf", "1_000", "$5", "k"])
def test_what_kubernetes_refuses_is_no_quantity(text):
    with pytest.raises(ValueError, match="must be a quantity"):
        quantity.amount(text)


KEYS = st.sampled_from(["pod", "env", "name", "uri", "script", "resources", "limits", "cpu", "lora", "rank", "x", 1])
VALUES = st.recursive(
    st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=8,
)


@given(VALUES)
def test_any_spec_gets_findings_and_never_a_crash(spec):
    assert findings(manifest() | {"spec": spec})
