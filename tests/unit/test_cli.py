import gzip
import json
import os

import pytest
import yaml

from qlorajob.api.manifest import documents
from qlorajob.api.status import Progress
from qlorajob.cli import logs as logs_command
from qlorajob.cli import text
from tests.support import logs, web
from tests.support.jobs import ROOT, cli, manifest

MINIMAL = ROOT / "examples/minimal.yaml"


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


def test_diagnose_has_no_reason_where_nothing_failed():
    assert json.loads(cli("diagnose", "-o", "json", "-", input="").stdout) == {"reason": None, "source": None}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "COMMAND"),
        (["diagnose", "absent.log"], "cannot read absent.log"),
        (["validate", ROOT], "Is a directory"),
        (["validate", ROOT / "charts/qlorajob/Chart.yaml"], "no object of kind QLoraJob"),
        (["run", MINIMAL], "--volume training=FOLDER"),
        (["run", MINIMAL, "--volume", "training"], "NAME=DIR"),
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


@pytest.mark.parametrize("name", ["yes", "1e5", "bot"])
def test_init_writes_a_valid_manifest_in_which_text_stays_text(name):
    dataset = 'file:///a: b #"c"'
    (job,) = documents(cli("init", name, "--dataset", dataset, "--gpus=8", "--pods=4", check=True).stdout.encode())
    assert (job["metadata"]["name"], job["spec"]["dataset"]["uri"]) == (name, dataset)


def test_a_log_line_is_put_down_to_the_ranks_that_may_have_written_it():
    log = b"t1 [rank5]: mine\nt2 10%\r90%\r\nt3 \x1e{}\n"
    assert list(map(str, logs_command.lines(log, range(4, 8)))) == ["[rank 5] mine", "[ranks 4-7] 90%"]


def test_the_bar_shows_the_share_done_the_time_left_and_the_curve():
    line = text.progress_bar(Progress(step=5, total_steps=20, eta_seconds=3700), [3.0, 2.0, 1.0])
    assert line == "━" * 5 + "┄" * 15 + "  step 5/20  1 h 1 min left  █▅▁"


def test_text_that_the_terminal_cannot_show_is_escaped():
    log = "\n".join(logs.crashed("ValueError: café"))
    done = cli("diagnose", "-", input=log, encoding="utf-8", env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert "caf\\xe9" in done.stdout


@pytest.mark.parametrize(("no_proxy", "expected"), [("", "proxy"), ("127.0.0.1", "server")])
def test_the_cluster_is_reached_through_the_environments_proxy_unless_it_is_exempt(tmp_path, no_proxy, expected):
    def refusing(name):
        return web.serving(lambda *_: (403, {"message": f"refused by the {name}"}, {}))

    with refusing("server") as server, refusing("proxy") as proxy:
        context = {"name": "a", "context": {"cluster": "a"}}
        config = {
            "current-context": "a",
            "contexts": [context],
            "clusters": [{"name": "a", "cluster": {"server": server}}],
        }
        (kubeconfig := tmp_path / "config").write_text(json.dumps(config | {"users": []}))
        environment = os.environ | {"http_proxy": proxy, "no_proxy": no_proxy}
        assert f"refused by the {expected}" in cli("explain", "job", "--kubeconfig", kubeconfig, env=environment).stderr
