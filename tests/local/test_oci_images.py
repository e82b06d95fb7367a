"""What is pushed to a real registry comes back whole, through skopeo, oras and containerd."""

import contextlib
import json
import os
import random
import shutil
import subprocess
import tarfile
import tempfile
import tracemalloc
from pathlib import Path

import pytest

from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.storage.oci import image, layers
from tests.support import attempts, jobs, plain_peft, registries, serving
from tests.support.attempts import files_in
from tests.support.cluster import SCRIPTS, eventually

pytestmark = [registries.NEEDED, pytest.mark.usefixtures("docker_config")]
attempt, docker_config = attempts.attempt, registries.docker_config
MODEL = {"config.json": b"{}", "empty": b"", f"é/{'long' * 40}.jinja": b"x" * 512, "model.safetensors": b"weights"}


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with registries.running(tmp_path_factory.mktemp("registry")) as served:
        yield served


def written(folder, contents=MODEL):
    """Write files, and return them by their paths in an image."""
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return {f"models/{name}": folder / name for name in contents}


def push(place, files):
    return image.push(place, files, lambda: None)


def test_a_trained_adapter_is_pulled_back_whole_and_peft_loads_it(attempt, docker_config, tiny_model, tmp_path, capsys):
    (folder := tmp_path / "registry").mkdir()
    with registries.running(folder, "token") as registry:
        docker_config({"auths": {registry.host: {"auth": registries.auth()}}})
        copies = [registry.copy("acme/bot:adapter", result="adapter"), registry.copy("acme/bot:merged")]
        setup = attempt(**jobs.merged(plain_peft.EXACT, {"output": {"publish": copies, "formats": ["gguf"]}}))
        log = capsys.readouterr().out
        for result in ("adapter", "merged"):
            name, wanted = f"acme/bot:{result}", files_in(tmp_path / "out" / result)
            _, root = registry.pull(name, tmp_path / result)
            assert sorted(path.name for path in root.iterdir()) == ["gguf", "models"]
            assert (files_in(root / "models"), files_in(root / "gguf")) == (wanted, files_in(tmp_path / "out/gguf"))
            assert f"published oci://{registry.host}/{name}@{registry.digest(name)}\n" in log
        registry.oras("pull", f"{registry.host}/acme/bot:adapter", "--output", tmp_path / "oras")
    by_oras = registries.unpacked((tmp_path / "oras").iterdir(), tmp_path / "by-oras") / "models"
    assert files_in(by_oras) == files_in(tmp_path / "out/adapter")
    assert serving.files_read() <= set(files_in(by_oras))
    loss = plain_peft.loss_of(plain_peft.loaded(tiny_model, by_oras), setup.data.held_out)
    assert jobs.report_in(tmp_path / "out")["evalLossAfter"] == loss


def test_a_registry_that_cannot_be_written_is_found_before_the_training(attempt, tmp_path):
    (folder := tmp_path / "registry").mkdir()
    with registries.running(folder, "basic") as registry, pytest.raises(Diagnosed, match="may not push"):
        attempt("claim", output={"publish": [registry.copy("acme/bot:v1")]})


@pytest.mark.long
def test_qlorajob_run_publishes_with_the_users_login_and_an_authority_from_the_manifest(
    training, docker_config, tmp_path
):
    (folder := tmp_path / "registry").mkdir()
    with registries.running(folder, "basic") as registry:
        docker_config({"auths": {registry.host: {"auth": registries.auth()}}})
        copy = registry.copy("bot:v1", ca="configmap://authority/ca.crt", credentialsSecret="only-in-a-cluster")
        authority = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "authority"}}
        job = jobs.merged(training(tmp_path / "out"), {"spec": {"output": {"publish": [copy]}}})
        objects = [authority | {"data": {"ca.crt": registry.ca.read_text()}}, job]
        jobs.cli("run", "-", input="\n---\n".join(map(json.dumps, objects)), check=True)
        assert files_in(registry.pull("bot:v1", tmp_path / "pulled")[1] / "models") == files_in(
            tmp_path / "out/adapter"
        )


def test_the_same_files_give_the_same_digest_and_are_not_sent_again(registry, tmp_path, capsys):
    first = push(registry.place("same:1"), written(tmp_path / "a"))
    files = written(tmp_path / "b", dict(reversed(MODEL.items())))
    for path in files.values():
        path.chmod(0o600)
        os.utime(path, (5, 5))
    capsys.readouterr()
    assert push(registry.place("same:2"), files) == first == registry.digest("same:2")
    assert capsys.readouterr().out.count("is there already") == 2
    assert push(registry.place("same:2"), written(tmp_path / "c", MODEL | {"config.json": b"[]"})) != first
    assert [line.partition(") ")[2] for line in capsys.readouterr().out.splitlines()] == [
        "is there already",
        "was sent",
    ]


def test_any_user_on_either_architecture_can_read_it(registry, tmp_path):
    push(registry.place("open:1"), written(tmp_path / "model"))
    for architecture in ("amd64", "arm64"):
        config, root = registry.pull("open:1", tmp_path / architecture, architecture)
        assert (config["architecture"], files_in(root / "models")) == (architecture, MODEL)
        assert {(path.is_dir(), path.stat().st_mode & 0o777) for path in root.rglob("*")} == {
            (True, 0o755),
            (False, 0o644),
        }


def test_a_large_model_is_streamed_in_several_layers(registry, tmp_path, monkeypatch):
    monkeypatch.setattr(layers, "LAYER_BYTES", 2**25)
    shards = {f"model-{n}.safetensors": random.Random(n).randbytes(2**25 + n) for n in range(3)}
    files, place = written(tmp_path / "model", shards | {"config.json": b"{}"}), registry.place("large:1")
    tracemalloc.start()
    try:
        push(place, files)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    config, root = registry.pull("large:1", tmp_path / "pulled")
    assert (len(config["rootfs"]["diff_ids"]), peak < 2**25) == (4, True)
    assert files_in(root / "models") == files_in(tmp_path / "model")


@pytest.mark.parametrize(("count", "shard_bytes"), [(70, 2 * 10**9), (1400, 10**8), (700, 2**31)])
def test_a_huge_model_stays_within_the_limits_on_layers(tmp_path, count, shard_bytes):
    files = written(tmp_path, {f"{n:04}.safetensors": b"" for n in range(count)})
    for path in files.values():
        os.truncate(path, shard_bytes)  # it is sparse, and takes no room
    split = layers.split(files)
    assert [name for layer in split for name in layer] == list(files)
    assert len(split) <= 97
    assert max(map(len, split)) * shard_bytes <= max(2**31, count * shard_bytes / 96) + shard_bytes


def test_the_tag_stays_where_it_was_unless_all_else_has_succeeded(registry, tmp_path, monkeypatch):
    def displaced():
        raise Diagnosed("OutputConflict", "another job has taken the output over")

    place, files = registry.place("last:1"), written(tmp_path / "new", {"model.safetensors": b"new"})
    earlier = push(place, written(tmp_path / "old"))
    with pytest.raises(Diagnosed, match="taken the output over"):
        image.push(place, files, displaced)

    def changed_after_hashing(members, packed=layers.packed):
        blob = packed(members)
        for path in members.values():
            path.write_bytes(b"bad")
        return blob

    monkeypatch.setattr(layers, "packed", changed_after_hashing)
    monkeypatch.setattr("time.sleep", lambda _: None)
    with pytest.raises(Diagnosed, match="DIGEST_INVALID"):
        push(place, written(tmp_path / "newer", {"model.safetensors": b"abc"}))
    assert registry.digest("last:1") == earlier


def put_base(registry, name, folder, architectures=("amd64",), kind="v2s2", shell=None):
    """Push an image with an entry point and a model of its own, as other tools write one: gzip and Docker's types."""
    entries, blobs = [], folder / "blobs/sha256"

    def stored(media_type, content):
        blob = layers.Blob.holding(content if isinstance(content, bytes) else json.dumps(content).encode())
        written(blobs, {blob.digest.partition(":")[2]: b"".join(blob)})
        return {"mediaType": f"application/vnd.oci.image.{media_type}", "digest": blob.digest, "size": blob.size}

    for architecture in architectures:
        written(root := folder / architecture, {"architecture": architecture.encode(), "models/stale.safetensors": b""})
        for program in ("sh", "ln", "ls", "sleep", "cat") if shell else ():
            (root / "bin").mkdir(exist_ok=True)
            shutil.copy(shell, root / "bin" / program)
        with tarfile.open(folder / "layer", "w") as archive:
            archive.add(root, ".")
        layer = stored("layer.v1.tar", (folder / "layer").read_bytes())
        platform, settings = (
            {"os": "linux", "architecture": architecture},
            {"Env": ["PATH=/bin"], "Entrypoint": ["/no"]},
        )
        config = platform | {"config": settings, "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]}}
        manifest = {"schemaVersion": 2, "config": stored("config.v1+json", config), "layers": [layer]}
        entries.append(stored("manifest.v1+json", manifest) | {"platform": platform})
    top = stored("index.v1+json", {"schemaVersion": 2, "manifests": entries}) if entries[1:] else entries[0]
    index = json.dumps({"schemaVersion": 2, "manifests": [top]}).encode()
    written(folder, {"index.json": index, "oci-layout": b'{"imageLayoutVersion": "1.0.0"}'})
    registry.skopeo("copy", "--all", f"--format={kind}", f"oci:{folder}", f"docker://{registry.host}/{name}")
    return f"{registry.host}/{name}"


@pytest.mark.parametrize(("kind", "architectures"), [("v2s2", ["s390x", "arm64", "amd64"]), ("oci", ["arm64"])])
def test_a_base_image_goes_under_the_result_on_each_of_its_platforms(registry, tmp_path, kind, architectures):
    (folder := tmp_path / "registry").mkdir()
    with registries.running(folder, "token") as other:  # it lets anyone pull, with a token
        base = put_base(other, "tools/shell:1", tmp_path / "base", architectures, kind)
        pinned = f"{base}@{other.digest('tools/shell:1')}"
        place = registry.place(f"car:{kind}", baseImage=pinned, ca=f"file://{other.ca}")
        image.require_access(place)
        push(place, written(tmp_path / "model"))
    index = json.loads(registry.skopeo("inspect", "--raw", f"docker://{registry.host}/car:{kind}").stdout)
    found = [entry["platform"]["architecture"] for entry in index["manifests"]]
    assert found == [each for each in architectures if each != "s390x"]
    for architecture in found:
        config, root = registry.pull(f"car:{kind}", tmp_path / architecture, architecture)
        assert ((root / "architecture").read_text(), config["config"]) == (architecture, {"Env": ["PATH=/bin"]})
        assert files_in(root / "models").items() >= MODEL.items()


def test_a_base_image_that_cannot_be_used_is_refused_before_the_training(registry, tmp_path):
    put_base(registry, "mainframe:1", tmp_path / "base", ["s390x"])
    registry.oras("push", f"{registry.host}/artifact:1", "--artifact-type", "application/x.example")
    problems = {
        "absent:1": "MANIFEST_UNKNOWN",
        "mainframe:1": "no image for Linux",
        "artifact:1": "not a container image",
    }
    for name, problem in problems.items():
        with pytest.raises(Diagnosed, match=rf"spec.output.publish\[0\].oci.baseImage: .*{problem}") as raised:
            image.require_access(registry.place("car:1", baseImage=f"{registry.host}/{name}"))
        assert raised.value.reason == "InvalidSpec"


@contextlib.contextmanager
def containerd():
    """Yield a function that runs a shell command beside a containerd of its own, whose mounts the host does not see."""
    if (host := subprocess.run([SCRIPTS / "check-host.sh"], capture_output=True, text=True)).returncode:
        pytest.skip(host.stderr)
    with tempfile.TemporaryDirectory(dir=jobs.ROOT / ".cache") as name:  # overlayfs cannot lie on every /tmp
        folder, socket = Path(name), "/run/containerd/containerd.sock"
        (folder / "config.toml").write_text(
            f'version = 2\nroot = "{folder}/root"\n'
            'disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]\n'
        )
        start = "mount -t tmpfs none /run && touch ready && exec containerd --config config.toml"
        with subprocess.Popen(
            ["unshare", "--mount", "sh", "-c", start], cwd=folder, stderr=subprocess.DEVNULL
        ) as server:

            def run(command):
                entering = ["nsenter", f"--target={server.pid}", "--mount", "sh", "-ec", command]
                done = subprocess.run(entering, capture_output=True, text=True)
                assert not done.returncode, done.stderr
                return done.stdout

            try:
                eventually(
                    lambda: (folder / "ready").exists() and Path(f"/proc/{server.pid}/root{socket}").exists(), pause=0.1
                )
                yield run
            finally:
                server.terminate()


def test_containerd_mounts_it_and_a_base_image_gives_a_modelcar_its_shell(registry, tmp_path):
    with containerd() as run:
        architecture = {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine]
        base = put_base(registry, "shell:1", tmp_path / "base", [architecture], shell=shutil.which("busybox"))
        for tag, settings in {"plain": {}, "car": {"baseImage": base}}.items():
            push(registry.place(f"mounted:{tag}", **settings), written(tmp_path / "model"))
            name = f"{registry.host}/mounted:{tag}"
            run(f"ctr images pull --plain-http {name}; mkdir /run/{tag}; ctr images mount {name} /run/{tag}")
            run(f"cp -r /run/{tag}/models {tmp_path}/{tag}")
            assert files_in(tmp_path / tag) == MODEL
        assert run("chroot --userspec=1010:1010 /run/car /bin/sh -c 'cat /models/model.safetensors'") == "weights"
