"""How a bucket is reached: keys, workload identity, regions and narrow policies. Every server is on loopback."""

import json
import re
import ssl
import subprocess
from urllib.parse import parse_qs, urlencode

import pytest

from qlorajob.api.plan import Owner, Place
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.storage import clouds
from qlorajob_trainer.storage.bucket import BucketStore
from qlorajob_trainer.storage.documents import TrainingIdentity
from qlorajob_trainer.storage.output import OutputWriter, open_store
from tests.support import buckets, gcs, web

EXPIRY = "2999-01-01T00:00:00Z"
JSON = {"Content-Type": "application/json"}


def place(scheme, path="out", **settings):
    return Place.model_validate({"scheme": scheme, "name": gcs.BUCKET, "path": path, "field": "output", **settings})


def set_all(monkeypatch, **variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))


def writers_authorization(server, place, folder):
    """Write an object, and return the header that the server got with it."""
    headers, before = [], server.before

    def note(request):
        headers.extend([request.headers["Authorization"]] * (request.command == "PUT"))
        return before(request)

    server.before = note
    BucketStore(place, folder).write("key", b"content")
    assert server.objects == {"out/key": b"content"}
    return headers[-1]


@pytest.fixture
def pods_token(tmp_path):
    (path := tmp_path / "token").write_text("of-the-pod")
    return path


@pytest.fixture
def s3_mode(gcs_server, monkeypatch):
    """The stand-in as an S3 server, which like Google's answers 404 to deleting an absent key."""
    return buckets.Bucket("s3", gcs_server.url, prefix="team").give_keys(monkeypatch)


def test_irsa_trades_the_pods_token_for_keys(gcs_server, pods_token, tmp_path, monkeypatch):
    def sts(method, path, headers, body):
        assert parse_qs(body.decode())["WebIdentityToken"] == ["of-the-pod"]
        keys = {"AccessKeyId": "IRSA", "SecretAccessKey": "s", "SessionToken": "t", "Expiration": EXPIRY}
        xml = "".join(f"<{name}>{value}</{name}>" for name, value in keys.items())
        for name in ("Credentials", "AssumeRoleWithWebIdentityResult", "AssumeRoleWithWebIdentityResponse"):
            xml = f"<{name}>{xml}</{name}>"
        return 200, xml.encode(), {}

    with web.serving(sts) as url:
        role = "arn:aws:iam::111122223333:role/trainer"
        set_all(monkeypatch, AWS_ROLE_ARN=role, AWS_WEB_IDENTITY_TOKEN_FILE=pods_token, AWS_ENDPOINT_URL_STS=url)
        assert "=IRSA/" in writers_authorization(gcs_server, place("s3", s3={"endpoint": gcs_server.url}), tmp_path)


def test_eks_pod_identity_asks_its_agent(gcs_server, pods_token, tmp_path, monkeypatch):
    def agent(method, path, headers, body):
        assert headers["Authorization"] == "of-the-pod"
        keys = {"AccessKeyId": "AGENT", "SecretAccessKey": "s", "Token": "t", "Expiration": EXPIRY}
        return 200, json.dumps(keys).encode(), JSON

    with web.serving(agent) as url:
        set_all(monkeypatch, AWS_CONTAINER_CREDENTIALS_FULL_URI=url, AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE=pods_token)
        assert "=AGENT/" in writers_authorization(gcs_server, place("s3", s3={"endpoint": gcs_server.url}), tmp_path)


def test_gke_asks_the_metadata_server(gcs_server, tmp_path, monkeypatch):
    def metadata(method, path, headers, body):
        assert path.startswith("/computeMetadata/v1/instance/service-accounts/default/token")
        return 200, json.dumps({"access_token": "gke", "expires_in": 3600}).encode(), JSON

    with web.serving(metadata) as url:
        set_all(monkeypatch, GCE_METADATA_HOST=url.removeprefix("http://"), HOME=tmp_path)
        where = place("gs", gcs={"endpoint": gcs_server.url})
        assert writers_authorization(gcs_server, where, tmp_path) == "Bearer gke"


@pytest.fixture
def aks_identity(pods_token, monkeypatch):
    """Set what AKS's webhook sets. The identity `trainer` is federated with the pod's service account."""

    def entra(method, path, headers, body):
        form = parse_qs(body.decode())
        assert (path.lstrip("/"), form["client_assertion"]) == ("tenant/oauth2/v2.0/token", ["of-the-pod"])
        if form["client_id"] != ["trainer"]:
            return 400, b'{"error_description": "AADSTS700213: No matching federated identity record"}', JSON
        return 200, json.dumps({"access_token": "aks", "expires_in": 3600}).encode(), JSON

    with web.serving(entra) as url:
        set_all(monkeypatch, AZURE_CLIENT_ID="trainer", AZURE_TENANT_ID="tenant", AZURE_AUTHORITY_HOST=f"{url}/")
        set_all(monkeypatch, AZURE_FEDERATED_TOKEN_FILE=pods_token)
        yield


def test_aks_trades_the_federated_token(gcs_server, aks_identity, tmp_path, monkeypatch):
    where = place("az", azure={"endpoint": gcs_server.url})
    with pytest.raises(Diagnosed, match=r"spec\.output\.azure\.account: is required"):
        BucketStore(where, tmp_path)
    set_all(monkeypatch, AZURE_STORAGE_ACCOUNT_NAME="acme")
    assert writers_authorization(gcs_server, where, tmp_path) == "Bearer aks"
    set_all(monkeypatch, AZURE_CLIENT_ID="stranger")
    with pytest.raises(Diagnosed, match="No matching federated identity") as raised:
        open_store(where, tmp_path)
    assert raised.value.reason == "PermissionDenied"


def test_a_secrets_sas_token_comes_before_the_pods_identity(azurite_url, aks_identity, tmp_path, monkeypatch):
    def give(rights):
        fields = [rights, "", EXPIRY, f"/blob/{buckets.ACCOUNT}/{buckets.NAME}", "", "", "", "2020-12-06", "c"]
        signature = buckets.azure_signature("\n".join([*fields, *[""] * 7]))
        token = urlencode({"sp": rights, "se": EXPIRY, "sv": "2020-12-06", "sr": "c", "sig": signature})
        set_all(monkeypatch, QLORAJOB_OUTPUT_AZURE_STORAGE_SAS_TOKEN=f"?{token}\n")

    bucket = buckets.Bucket("az", azurite_url)
    give("rl")
    with pytest.raises(Diagnosed, match=r"may not write: .*spec\.output\.azure\.credentialsSecret") as raised:
        open_store(bucket.place("out"), tmp_path)
    assert "sig=" not in str(raised.value)
    give("rcwdl")
    open_store(bucket.place("out"), tmp_path).write("key", b"")
    assert bucket.names("out") == {"key"}


def test_a_secret_whose_keys_have_other_names_is_refused(aks_identity, gcs_server, tmp_path, monkeypatch):
    set_all(monkeypatch, QLORAJOB_OUTPUT_azurestorageaccountkey=buckets.ACCOUNT_KEY)
    where = place("az", azure={"account": "acme", "endpoint": gcs_server.url, "credentialsSecret": "keys"})
    with pytest.raises(Diagnosed, match="must hold AZURE_STORAGE_ACCOUNT_KEY or AZURE_STORAGE_SAS_TOKEN"):
        BucketStore(where, tmp_path)


def test_half_of_an_aws_key_is_refused(s3_mode, tmp_path, monkeypatch):
    set_all(monkeypatch, AWS_ACCESS_KEY_ID="POD", AWS_SECRET_ACCESS_KEY="s", QLORAJOB_OUTPUT_AWS_SECRET_ACCESS_KEY="")
    with pytest.raises(Diagnosed, match="must hold AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"):
        BucketStore(s3_mode.place("out"), tmp_path)


def test_a_malformed_google_key_is_named_and_not_quoted(gs_bucket, tmp_path, monkeypatch):
    set_all(monkeypatch, QLORAJOB_OUTPUT_GOOGLE_SERVICE_ACCOUNT_KEY='{"private_key": "hidden"')
    with pytest.raises(Diagnosed, match=r"spec\.output\.gcs\.credentialsSecret") as raised:
        BucketStore(gs_bucket.place("out"), tmp_path)
    assert "hidden" not in str(raised.value)


def test_the_usual_aws_variables_and_files_apply_and_a_secret_overrules_them(gcs_server, tmp_path, monkeypatch):
    profile = "[profile team]\nregion = ap-south-1\naws_access_key_id = FILE\naws_secret_access_key = s\n"
    (tmp_path / "config").write_text(profile)
    set_all(monkeypatch, AWS_CONFIG_FILE=tmp_path / "config", AWS_PROFILE="team", AWS_ENDPOINT_URL=gcs_server.url)
    assert re.search(r"=FILE/\d+/ap-south-1/", writers_authorization(gcs_server, place("s3"), tmp_path))
    set_all(monkeypatch, AWS_ACCESS_KEY_ID="POD", AWS_SECRET_ACCESS_KEY="s", AWS_ENDPOINT_URL_S3="http://127.0.0.1:0")
    own = place("s3", s3={"endpoint": gcs_server.url, "region": "eu-west-1"})
    assert re.search(r"=POD/\d+/eu-west-1/", writers_authorization(gcs_server, own, tmp_path))
    set_all(monkeypatch, QLORAJOB_OUTPUT_AWS_ACCESS_KEY_ID="OWN\n", QLORAJOB_OUTPUT_AWS_SECRET_ACCESS_KEY="s")
    assert "=OWN/" in writers_authorization(gcs_server, own, tmp_path)


def test_a_bucket_in_another_region_is_found(gcs_server, s3_mode, tmp_path):
    moved = 301, "PermanentRedirect", {"x-amz-bucket-region": "eu-north-1"}
    gcs_server.before = lambda request: None if "/eu-north-1/" in request.headers["Authorization"] else moved
    assert "/eu-north-1/" in writers_authorization(gcs_server, place("s3", s3={"endpoint": s3_mode.url}), tmp_path)


def test_a_private_certificate_authority_is_trusted(tmp_path, s3_keys, monkeypatch):
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    leaf = "-CA ca -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1"
    for name, options in (("ca", "-addext subjectAltName=IP:127.0.0.1"), ("leaf", leaf)):
        command = f"{request} -subj /CN={name} -keyout {name}.key -out {name} {options}"
        subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "leaf", tmp_path / "leaf.key")
    set_all(monkeypatch, AWS_CA_BUNDLE=tmp_path / "ca")
    with gcs.server(tls) as server:
        assert "=tester/" in writers_authorization(server, place("s3", s3={"endpoint": server.url}), tmp_path)
    tls.load_cert_chain(tmp_path / "ca", tmp_path / "ca.key")
    with gcs.server(tls) as server:  # the authority's own certificate, as a self-signed server has
        assert "=tester/" in writers_authorization(server, place("s3", s3={"endpoint": server.url}), tmp_path)
    monkeypatch.setitem(clouds._RETRIES, "max_retries", 0)
    with gcs.server(tls) as server, pytest.raises(Diagnosed, match=r"certificate is refused as \w+: it must be issued"):
        BucketStore(buckets.Bucket("gs", server.url).give_keys(monkeypatch).place("out"), tmp_path).sizes()


def test_a_key_with_an_empty_part_works_on_s3_and_is_refused_elsewhere(gcs_server, s3_mode, tmp_path, monkeypatch):
    BucketStore(s3_mode.place("a//b"), tmp_path).write("key", b"content")
    assert gcs_server.objects == {"team/a//b/key": b"content"}
    with pytest.raises(Diagnosed, match="a part that is empty"):
        BucketStore(buckets.Bucket("gs", gcs_server.url).give_keys(monkeypatch).place("a//b"), tmp_path)


def test_a_server_that_is_down_is_worth_another_attempt(tmp_path, monkeypatch):
    monkeypatch.setitem(clouds._RETRIES, "max_retries", 0)
    with pytest.raises(Diagnosed, match="Connection refused") as raised:
        open_store(buckets.Bucket("az", "http://127.0.0.1:0").give_keys(monkeypatch).place("out"), tmp_path)
    assert raised.value.reason == "StorageUnreachable"


def resumed_after_saving(place, scratch):
    """Save three checkpoints, and return the name of the one that another attempt resumes from."""
    for attempt, steps in ((1, (1, 2, 3)), (2, ())):
        owner = Owner(name="job", uid="1", attempt=attempt)
        output = OutputWriter(open_store(place, scratch), owner, TrainingIdentity(fingerprint={}))
        try:
            assert output.finished_report() is None
            for step in steps:
                (staged := output.stage("checkpoint")).joinpath("weights").write_text("numbers")
                output.commit_checkpoint(staged, step, {}, keep=1)
            newest = output.newest_whole_checkpoint()
        finally:
            output.close()
    return newest.name


def test_a_server_that_answers_404_to_deleting_an_absent_key_holds_an_output(s3_mode, tmp_path):
    assert resumed_after_saving(s3_mode.place("out"), tmp_path) == "step-3"


def scoped_to(prefix, server, unreadable=()):
    """Answer as S3 does under the policy in docs/storage.md, where an absent key is 403 too."""

    def before(request):
        is_hidden = request.key not in server.objects or request.key.endswith(unreadable)
        if not (request.key or request.query.get("prefix", "")).startswith(prefix):
            return 403, "AccessDenied"
        return (403, "AccessDenied") if request.key and request.command in ("GET", "HEAD") and is_hidden else None

    return before


def test_a_policy_for_one_prefix_is_enough(gcs_server, s3_mode, tmp_path):
    s3_mode.put({"rows/a.jsonl": b"{}"})
    gcs_server.before = scoped_to("team/out/", gcs_server)
    assert resumed_after_saving(s3_mode.place("out"), tmp_path) == "step-3"
    gcs_server.before = scoped_to("team/rows/", gcs_server)
    folder, file, absent = (BucketStore(s3_mode.place(path), tmp_path) for path in ("rows", "rows/a.jsonl", "rows/b"))
    assert (folder.size_of(""), folder.sizes(), file.size_of("")) == (None, {"a.jsonl": 2}, 2)
    assert (absent.size_of(""), absent.sizes()) == (None, {})


def test_a_checkpoint_that_may_not_be_read_does_not_pass_for_none(gcs_server, s3_mode, tmp_path):
    gcs_server.before = scoped_to("team/out/", gcs_server, unreadable=("checkpoint.json",))
    with pytest.raises(Diagnosed, match="may not read") as raised:
        resumed_after_saving(s3_mode.place("out"), tmp_path)
    assert raised.value.reason == "PermissionDenied"


@pytest.mark.parametrize("action", ["write", "read", "list", "delete"])
def test_each_right_that_an_output_lacks_is_named_at_once(gcs_server, gs_bucket, tmp_path, action):
    def before(request):
        asked = {"PUT": "write", "DELETE": "delete"}.get(request.command, "read" if request.key else "list")
        return (403, "AccessDenied") if asked == action else None

    gcs_server.before = before
    with pytest.raises(Diagnosed, match=f"may not {action}: .*403 Forbidden: AccessDenied"):
        open_store(gs_bucket.place("out"), tmp_path)


def test_the_markers_of_folders_are_not_files(gcs_server, gs_bucket, tmp_path):
    names = ("", "full/", "full/a.csv", "vacant/", "empty.csv")
    gcs_server.objects |= {f"{gs_bucket.prefix}/rows/{name}": b"" for name in names}
    assert BucketStore(gs_bucket.place("rows"), tmp_path).sizes() == {"full/a.csv": 0, "empty.csv": 0}


def test_an_object_that_changes_during_its_download_is_not_pieced_together(gcs_server, gs_bucket, tmp_path):
    gs_bucket.put({"model/weights": b"old"})

    def before(request):
        if request.command == "GET":
            gcs_server.objects[request.key] = b"new"

    gcs_server.before = before
    with pytest.raises(Diagnosed, match="PreconditionFailed"):
        BucketStore(gs_bucket.place("model"), tmp_path).download("weights", tmp_path / "weights")
