"""What a spec with an oci:// copy gives the pod and the trainer, and whether the serving examples fit their job."""

import base64
import json
from pathlib import PurePosixPath

import pytest

from qlorajob.api import uri
from qlorajob.api.plan import Plan
from qlorajob.doctor.judge import references
from qlorajob.planning.validation import validate
from qlorajob_supervisor.masking import Secrets
from qlorajob_trainer.storage.oci.image import MODEL_FOLDER
from tests.support import serving
from tests.support.bad_specs import IMAGE, publishing
from tests.support.jobs import cli, documents, example_objects, manifest

DIGEST = f"sha256:{'a' * 64}"
JOB = validate(example_objects("serving/job")[0]).spec


def rendered(**settings):
    """Return the files of the attempt's ConfigMap, and its pod."""
    job = json.dumps(manifest(**publishing(**settings)))
    config, *_, batch = documents(cli("render", "-", input=job, check=True).stdout.encode())
    return config["data"], batch["spec"]["template"]["spec"]


@pytest.mark.parametrize("host", ["Registry.example.com:443", "localhost", "registry:5000", "10.0.0.1", "[::1]:5000"])
def test_an_image_is_named_as_container_runtimes_name_it(host):
    assert uri.parse(f"oci://{host}/a/b__c/d--e.f:V1_.-x") == uri.Uri("oci", host, "a/b__c/d--e.f", "V1_.-x")
    for name in (f"{host}/a@{DIGEST}", f"oci://{host}/a:1@{DIGEST}"):
        assert uri.parse_image(name) == uri.Uri("oci", host, "a", DIGEST)


def test_the_login_and_the_authority_are_mounted_where_the_trainer_looks():
    files, pod = rendered(oci={"credentialsSecret": "login", "ca": "configmap://authority/ca.crt"})
    volumes, (container,) = {volume["name"]: volume for volume in pod["volumes"]}, pod["containers"]
    mounted = {mount["mountPath"]: volumes[mount["name"]] for mount in container["volumeMounts"]}
    (folder,) = (
        each["value"] for each in container["env"] if each["name"] == "QLORAJOB_OUTPUT_PUBLISH_0_DOCKER_CONFIG"
    )
    items = [{"key": ".dockerconfigjson", "path": "config.json"}]
    assert mounted[folder]["secret"] == {"secretName": "login", "items": items}
    assert json.loads(files["launch.json"])["secret_paths"] == [folder]
    ca = PurePosixPath(Plan.from_json(files["plan.json"]).copies[0].oci.ca)
    assert (mounted[str(ca.parent)]["configMap"], ca.name) == ({"name": "authority"}, "ca.crt")
    assert {"Secret login", "ConfigMap authority"} < set(map(str, references.named_by(pod)))


def test_the_plan_is_one_that_the_first_release_refuses():
    text = rendered()[0]["plan.json"]
    plan = Plan.from_json(text)
    assert (json.loads(text)["version"], plan.newer_fields(), str(plan.copies[0])) == (2, ["copies.scheme"], IMAGE)
    assert json.loads(rendered(uri="hf://acme/bot")[0]["plan.json"])["version"] == 1


def test_each_secret_part_of_a_docker_config_is_masked(tmp_path):
    pair = base64.b64encode(b"robot:pass:word-1").decode()
    logins = {"a.example.com": {"auth": pair}, "b.example.com": {"password": 'é"word-2', "identitytoken": "refresh-3"}}
    (tmp_path / "config.json").write_text(json.dumps({"auths": logins | {"c": {"auth": "x"}}}))
    line = f'robot at a.example.com: Basic {pair} pass:word-1 é"word-2 refresh-3'
    assert Secrets.of(paths=[str(tmp_path)]).mask_text(line) == "robot at a.example.com: Basic" + " [redacted]" * 4


@pytest.mark.parametrize("name", serving.VLLM)
def test_vllm_is_given_the_jobs_base_model_and_adapter(name):
    pod, container, flags = serving.vllm_pod(name)
    assert (container["command"][2], int(flags["--max-lora-rank"])) == (JOB.uris()["model.uri"].name, JOB.lora.rank)
    mount, volume = container["volumeMounts"][0], pod["volumes"][0]
    inside = PurePosixPath(flags["--lora-modules"].partition("=")[2]).relative_to(mount["mountPath"])
    path = str(mount.get("subPath", "") / inside)
    if "image" in volume:
        (copy,) = (each for each in JOB.output.publish if each.uri == f"oci://{volume['image']['reference']}")
        assert (copy.oci.result, path) == ("adapter", MODEL_FOLDER)
    else:
        assert f"pvc://{volume['persistentVolumeClaim']['claimName']}/{path}" == f"{JOB.output.uri}/adapter"


def test_kserve_is_given_the_merged_model_in_an_image_with_a_shell():
    (service,) = example_objects("serving/kserve")
    (copy,) = (each for each in JOB.output.publish if each.uri == service["spec"]["predictor"]["model"]["storageUri"])
    assert (JOB.output.merge, copy.oci.result, "busybox" in copy.oci.base_image) == (True, None, True)
