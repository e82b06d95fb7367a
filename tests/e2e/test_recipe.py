"""examples/sft-then-dpo.yaml with its real model, which is downloaded from the hub."""

import csv
import shutil

import pytest
import transformers

from tests.support import jobs

SFT, DPO, DATA = jobs.example_objects("sft-then-dpo")
OFFLINE = {"spec": {"pod": {"env": [{"name": "HF_HUB_OFFLINE", "value": "1"}]}}}


@pytest.fixture
def volume(cluster):
    """Make the claim `training`, with the model in its cache, since the pods have no network."""
    folder, size = cluster.volume / "training", {"storage": "10Gi"}
    shutil.rmtree(folder, ignore_errors=True)
    for loader in (transformers.AutoTokenizer, transformers.AutoModelForCausalLM):
        loader.from_pretrained(SFT["spec"]["model"]["uri"].removeprefix("hf://"), cache_dir=folder / "models")
    cluster.run("chmod", "-R", "a+rwX", folder)
    specs = {
        "PersistentVolume": {"capacity": size, "hostPath": {"path": str(folder)}},
        "PersistentVolumeClaim": {"resources": {"requests": size}, "volumeName": "training", "storageClassName": ""},
    }
    named, shared = {"apiVersion": "v1", "metadata": {"name": "training"}}, {"accessModes": ["ReadWriteMany"]}
    cluster.apply(*(named | {"kind": kind, "spec": spec | shared} for kind, spec in specs.items()))
    return folder


def rows_in(name):
    return list(csv.DictReader(DATA["data"][name].splitlines()))


@pytest.mark.long
@pytest.mark.timeout(1500)
def test_one_apply_trains_with_sft_and_then_learns_a_preference_that_holds_for_new_prompts(cluster, volume):
    held_out = {row["prompt"] for row in rows_in("held-out.csv")}
    assert held_out.isdisjoint(row["prompt"] for name in ("replies.csv", "pairs.csv") for row in rows_in(name))

    cluster.apply(jobs.merged(SFT, OFFLINE), jobs.merged(DPO, OFFLINE), DATA)
    cluster.status_once("replies-sft", lambda status: status.get("progress", {}).get("step"), seconds=400)
    waiting = cluster.status("replies-dpo")
    assert waiting["phase"] == "Pending"
    assert "WaitingForAdapter" in [condition["reason"] for condition in waiting["conditions"]]
    assert cluster.children("jobs,pods", "replies-dpo") == []

    first, second = (cluster.finished(name, seconds=900) for name in ("replies-sft", "replies-dpo"))
    assert (first["phase"], second["phase"]) == ("Succeeded", "Succeeded"), (first, second)
    assert first["result"]["evalLossAfter"] < first["result"]["evalLossBefore"]
    report = jobs.report_in(volume / "replies-dpo")
    print(second["result"], report["evaluations"], report["samples"])
    assert report["startingAdapter"].endswith("replies-sft/adapter")
    assert report["rowsHeldOut"] == len(held_out) == 36
    # Guessing ranks 29 or more of 36 pairs rightly less than once in 5,000 tries.
    assert second["result"]["evalRewardAccuracy"] > 0.8
    assert second["result"]["evalLossAfter"] == min(each["loss"] for each in report["evaluations"])
    # Too much DPO keeps the accuracy high, and makes the replies ramble.
    replies = [sample["after"] for sample in report["samples"]]
    assert replies == ["Thanks! I will tell shipping.", "Sorry! I will tell shipping."]
