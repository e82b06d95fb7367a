import contextlib
import gzip
import json
import os
import pty
import re
import socket
import subprocess
import urllib.parse

import pytest
import yaml

from qlorajob.api.manifest import documents
from qlorajob.client import log_lines
from tests.support import logs, web
from tests.support.jobs import QLORAJOB, ROOT, cli, manifest

MINIMAL = ROOT / "examples/minimal.yaml"


def kubeconfig_for(server, folder):
    config = {
        "current-context": "a",
        "contexts": [{"name": "a", "context": {"cluster": "a"}}],
        "clusters": [{"name": "a", "cluster": {"server": server}}],
        "users": [],
    }
    (path := folder / "config").write_text(json.dumps(config))
    return path


def test_validate_exits_1_with_every_finding():
    done = cli(
        "validate", "-", input=yaml.safe_dump_all([manifest("good"), manifest("bad", lora={"rank": 0}, output=None)])
    )
    assert done.returncode == 1
    assert [line.split(": ")[:2] for line in done.stdout.splitlines()] == [
        ["good", "valid"],
        ["bad", "spec.lora.rank"],
        ["bad", "spec.output"],
    ]


def test_render_prints_the_objects():
    assert [item["kind"] for item in yaml.safe_load_all(cli("render", MINIMAL).stdout)] == [
        "ConfigMap",
        "Service",
        "Job",
    ]


def test_diagnose_names_the_file_with_the_cause(tmp_path):
    (culprit := tmp_path / "pod1.log.gz").write_bytes(
        gzip.compress("\n".join(logs.crashed(logs.OUT_OF_MEMORY, 1)).encode())
    )
    done = cli("diagnose", "--output", "json", "-", culprit, input="\n".join(logs.crashed(logs.PEER_LOST)))
    answer = json.loads(done.stdout)
    assert (done.returncode, answer["reason"], answer["rank"], answer["source"]) == (
        0,
        "GpuOutOfMemory",
        1,
        str(culprit),
    )


def test_diagnose_reads_a_cut_off_archive_as_far_as_it_goes(tmp_path):
    whole = gzip.compress("\n".join([*logs.crashed(logs.OUT_OF_MEMORY, 1), *map(str, range(9000))]).encode())
    (cut := tmp_path / "pod.log.gz").write_bytes(whole[: len(whole) // 2])
    done = cli("diagnose", "--output", "json", cut)
    assert (done.returncode, json.loads(done.stdout)["reason"], "is cut off" in done.stderr) == (
        0,
        "GpuOutOfMemory",
        True,
    )
    cut.write_bytes(whole[:12])
    assert (cli("diagnose", cut).returncode, "cannot read" in cli("diagnose", cut).stderr) == (2, True)


def test_diagnose_has_no_reason_where_nothing_failed():
    assert json.loads(cli("diagnose", "-o", "json", "-", input="").stdout) == {"reason": None, "source": None}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "COMMAND"),
        (["trian"], "trian"),
        (["plan", MINIMAL], "--gpu-memory"),
        (["init", "--pods", "two"], "--pods"),
        (["diagnose", "-o", "xml", "-"], "xml"),
        (["diagnose", "absent.log"], "cannot read absent.log"),
        (["validate", ROOT], "Is a directory"),
        (["validate", ROOT / "charts/qlorajob/Chart.yaml"], "no object of kind QLoraJob"),
        (["run", MINIMAL], "--volume training=FOLDER"),
        (["run", MINIMAL, "--volume", "training"], "NAME=DIR"),
        (["doctor", MINIMAL, "--gpus", "0"], "stand in for a manifest"),
        (["doctor", "--network", "--no-pods"], "--no-pods"),
        (["doctor", "--claim", "pvc://training"], "not a name"),
    ],
)
def test_a_wrong_call_exits_2_with_one_line(arguments, words):
    done = cli(*arguments)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)
    assert words in done.stderr


ACCELERATE = """compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
num_machines: 2
num_processes: 8
deepspeed_config: {deepspeed_config_file: /elsewhere/ds.json}
"""
DEEPSPEED = {
    "zero_optimization": {"stage": 3, "offload_optimizer": {"device": "nvme"}, "overlap_comm": True},
    "train_micro_batch_size_per_gpu": 2,
    "gradient_accumulation_steps": "auto",
    "optimizer": {"type": "Lamb", "params": {"lr": "3e-5"}},
    "bf16": {"enabled": True},
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_import_carries_over_what_it_can_and_names_the_rest(tmp_path, encoding):
    (tmp_path / "config.yaml").write_text(ACCELERATE, encoding, newline="\r\n")
    (tmp_path / "ds.json").write_text(json.dumps(DEEPSPEED), encoding)
    done = cli("import", tmp_path / "config.yaml", check=True)
    spec = documents(done.stdout.encode())[0]["spec"]
    assert spec["training"] == {"batchSize": 16, "learningRate": 3e-5, "precision": "bf16"}
    assert list(spec["distributed"].values()) == [2, 4, "zero3", "accelerate", "optimizer"]
    assert [("NVMe" in note, "optimizer.type = Lamb" in note) for note in done.stderr.splitlines()] == [
        (True, False),
        (False, True),
    ]


@pytest.mark.parametrize(
    ("content", "words"), [("", "it is empty"), ('{\n// mine\n"a": 1,,}', "line 2"), ("```\n{}\n```", "line 1")]
)
def test_import_refuses_a_deepspeed_config_that_it_cannot_read(tmp_path, content, words):
    (tmp_path / "config.yaml").write_text(ACCELERATE)
    (tmp_path / "ds.json").write_text(content)
    done = cli("import", tmp_path / "config.yaml")
    assert (done.returncode, done.stdout) == (2, "")
    assert f"ds.json is not a DeepSpeed config in JSON: {words}" in done.stderr


def test_import_keeps_fsdp_and_its_offloading():
    config = "distributed_type: FSDP\nnum_processes: 2\nfsdp_config: {fsdp_offload_params: true}\n"
    distributed = documents(cli("import", "-", input=config, check=True).stdout.encode())[0]["spec"]["distributed"]
    assert (distributed["strategy"], distributed["offload"]) == ("fsdp", "all")


def test_import_says_what_it_read_of_a_pasted_config_and_that_it_found_no_stage():
    done = cli("import", "-", input="distributed_type: DEEPSPEED\n\tnum_processes: 2\n\nzero_stage: 3\n", check=True)
    assert "only these were read: distributed_type, num_processes\n" in done.stderr
    assert "asks for no ZeRO stage" in done.stderr


def test_a_guessed_encoding_is_named(tmp_path):
    (path := tmp_path / "job.yaml").write_text(f"# Настройка модели для поддержки\n{MINIMAL.read_text()}", "cp1251")
    assert "as cp1251" in cli("validate", path, check=True).stderr


@pytest.mark.parametrize("name", ["yes", "1e5", "bot"])
def test_init_writes_a_valid_manifest_in_which_text_stays_text(name):
    dataset = 'file:///a: b #"c"'
    (job,) = documents(cli("init", name, "--dataset", dataset, "--gpus=8", "--pods=4", check=True).stdout.encode())
    assert (job["metadata"]["name"], job["spec"]["dataset"]["uri"]) == (name, dataset)


def test_a_log_line_is_put_down_to_the_ranks_that_may_have_written_it():
    log = b"t1 [rank5]: mine\nt2 10%\r90%\r\nt3 \x1e{}\n"
    assert list(map(str, log_lines.lines(log, 1, range(4, 8)))) == ["[rank 5] mine", "[ranks 4-7] 90%"]


def test_text_that_the_terminal_cannot_show_is_escaped():
    log = "\n".join(logs.crashed("ValueError: café"))
    done = cli("diagnose", "-", input=log, encoding="utf-8", env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert "caf\\xe9" in done.stdout


def test_a_cluster_on_loopback_is_reached_without_the_environments_proxy(tmp_path):
    def refusing(name):
        return web.serving(lambda *_: (403, {"message": f"refused by the {name}"}, {}))

    with refusing("server") as server, refusing("proxy") as proxy:
        kubeconfig = kubeconfig_for(server, tmp_path)
        environment = os.environ | {"http_proxy": proxy, "no_proxy": "", "NO_PROXY": ""}
        assert "refused by the server" in cli("explain", "job", "--kubeconfig", kubeconfig, env=environment).stderr


@pytest.mark.parametrize("flags", [["-n", "ml"], ["-nml"], ["-n=ml"], ["--namespace=ml"], ["--names", "ml"]])
def test_a_flag_is_taken_in_each_usual_spelling(tmp_path, flags):
    with web.serving(lambda _, path, *__: (404, {"message": path}, {})) as server:
        done = cli("explain", *flags, "qlorajob/bot", f"--kubeconfig={kubeconfig_for(server, tmp_path)}")
    assert done.stderr == "qlorajob: /apis/qlorajob.dev/v1alpha1/namespaces/ml/qlorajobs/bot\n"


@pytest.mark.parametrize(
    "arguments", [["-h"], ["watch", "-h"], ["init"], ["validate", MINIMAL], ["render", MINIMAL], ["diagnose", MINIMAL]]
)
def test_offline_commands_start_without_the_slow_libraries(arguments):
    done = cli(*arguments, check=True, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = set(re.findall(r"\| +(\w+)", done.stderr))
    assert "click" in imported
    assert not imported & {"aiohttp", "huggingface_hub", "kopf", "kubernetes", "torch"}


LOOKS_LIKE_MARKUP = "[bold]a[/x] :smile: " + "long " * 40 + "end"


@contextlib.contextmanager
def job_that_fails_after_an_outage(folder):
    """Yields the command that watches it."""
    running = {"phase": "Running", "message": LOOKS_LIKE_MARKUP}
    progress = {"totalSteps": 20, "etaSeconds": 3700}
    failure = {"reason": "UserCodeError", "message": LOOKS_LIKE_MARKUP, "fix": "Mend it.", "evidence": []}
    answers = [
        (200, {}, {}),
        (200, {"status": running | {"progress": progress | {"step": 4, "loss": 3.0}}}, {}),
        (503, {"message": "restarting"}, {}),
        (200, {"status": running | {"progress": progress | {"step": 5, "loss": 1.0}}}, {}),
        (200, {"status": {"phase": "Failed", "failure": failure}}, {}),
    ]
    with web.serving(lambda *_: answers.pop(0)) as server:
        yield [QLORAJOB, "watch", "bot", "--kubeconfig", kubeconfig_for(server, folder)]


def test_a_piped_watch_prints_plain_whole_lines_and_outlasts_an_outage(tmp_path):
    environment = os.environ | {"FORCE_COLOR": "1", "TTY_INTERACTIVE": "1", "COLUMNS": "30"}
    with job_that_fails_after_an_outage(tmp_path) as command:
        done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert done.returncode == 1
    assert done.stdout.splitlines() == [
        f"Running: {LOOKS_LIKE_MARKUP}",
        "step 4/20  loss 3.0000  1 h 1 min left",
        "step 5/20  loss 1.0000  1 h 1 min left",
        "Reason:   UserCodeError",
        f"Message:  {LOOKS_LIKE_MARKUP}",
        "Fix:      Mend it.",
    ]


def test_on_a_terminal_watch_shows_the_share_done_the_time_left_and_the_curve(tmp_path):
    screen, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "NO_COLOR": "1", "COLUMNS": "100", "PYTHONIOENCODING": "utf-8"}
    with job_that_fails_after_an_outage(tmp_path) as command:
        subprocess.run(command, stdout=terminal, env=environment)
    os.close(terminal)
    shown = b""
    with os.fdopen(screen, "rb", buffering=0) as file, contextlib.suppress(OSError):  # Linux ends a terminal with EIO
        while chunk := file.read(4096):
            shown += chunk
    assert re.search(r"(?<!━)━{5} {17}step 5/20  loss 1.0000  1 h 1 min left  █▁", shown.decode())
    assert f"Running: {LOOKS_LIKE_MARKUP}" in shown.decode()


CONFIG = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "vocab_size": 100}


def hub_with_a_gated_model(_method, path, headers, _body):
    if headers.get("Authorization") != "Bearer secret":
        return 401, {"error": "gated"}, {"X-Error-Code": "GatedRepo"}
    if path != "/acme/base/resolve/refs%2Fpr%2F1/config.json":
        return 404, {"error": "no such revision"}, {"X-Error-Code": "RevisionNotFound"}
    return 200, CONFIG, {"ETag": "1", "X-Repo-Commit": web.COMMIT}


@pytest.mark.parametrize(
    ("revision", "token", "code", "words"),
    [
        ("refs/pr/1", "secret\n", 0, "0 of 2 layers checkpointed"),
        ("refs/pr/1", "", 2, "a gated model needs HF_TOKEN"),
        ("v9", "secret", 2, "Revision Not Found"),
    ],
)
def test_plan_takes_the_config_from_the_hub(tmp_path, revision, token, code, words):
    job = json.dumps(manifest(model={"uri": f"hf://acme/base@{revision}"}))
    with web.serving(hub_with_a_gated_model) as hub:
        variables = {"HF_ENDPOINT": hub, "HF_TOKEN": token, "HF_HOME": str(tmp_path), "COLUMNS": "20"}
        done = cli("plan", "-", "--gpu-memory", "24Gi", input=job, env=os.environ | variables)
    assert (done.returncode, len(done.stderr.splitlines())) == (code, bool(code)), done.stderr
    assert words in done.stdout + done.stderr
    assert code or re.search(r"^A training step {28}\d\.\d\d GiB$", done.stdout, re.MULTILINE)


def test_plan_says_at_once_that_the_hub_cannot_be_reached(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        variables = {"HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}", "HF_HOME": str(tmp_path)}
        job = json.dumps(manifest())
        done = cli("plan", "-", "--gpu-memory", "24Gi", input=job, env=os.environ | variables, timeout=20)
    assert (done.returncode, "Connection refused" in done.stderr) == (2, True)


def test_logs_asks_for_the_attempt_and_the_tail_and_keeps_one_rank(tmp_path):
    metadata = {"name": "bot", "namespace": "ml", "uid": "u"}
    job = {"metadata": metadata, "spec": {"distributed": {"gpusPerPod": 2}}, "status": {"attempt": 3}}
    pod = {
        "metadata": {"name": "p", "uid": "v", "annotations": {"batch.kubernetes.io/job-completion-index": "0"}},
        "spec": {},
        "status": {"phase": "Running", "containerStatuses": [{"name": "trainer", "state": {"running": {"x": 1}}}]},
    }

    def answer(_method, path, *_):
        if "tailLines=9" in path:
            return 200, f"t1 [rank0]: zero\nt2 [rank1]: {LOOKS_LIKE_MARKUP}\n".encode(), {}
        return 200, {"items": [pod] * urllib.parse.unquote(path).endswith("attempt=2")} if "/pods" in path else job, {}

    with web.serving(answer) as server:
        done = cli(
            "logs", "bot", "--attempt=2", "--rank=1", "--tail=9", "--kubeconfig", kubeconfig_for(server, tmp_path)
        )
    assert done.stdout == f"[rank 1] {LOOKS_LIKE_MARKUP}\n", done.stderr
