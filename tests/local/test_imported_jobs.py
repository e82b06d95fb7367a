"""Imported configs really train, with the steps and the adapter that the config describes."""

import json

import pytest
import yaml

from qlorajob.api.manifest import parse
from tests.support import jobs


def train(config, folder, *flags):
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    done = jobs.cli("import", "config.yaml", "imported", "--gpus", "0", *flags, cwd=folder, check=True)
    status = jobs.run(parse(done.stdout)[0], folder, "--volume", f"training={folder}")
    assert status["phase"] == "Succeeded"
    return jobs.report_in(folder / "out"), json.loads((folder / "out/adapter/adapter_config.json").read_text())


def test_an_axolotl_config_trains(tiny_model, tmp_path):
    config = {
        "base_model": str(tiny_model),
        "adapter": "qlora",
        "load_in_4bit": True,
        "output_dir": "./out",
        "lora_r": 4,
        "lora_alpha": 12,
        "lora_target_modules": r".*\.(q|v)_proj",
        "chat_template": "chatml",
        "micro_batch_size": 8,
        "gradient_accumulation_steps": 4,
        "num_epochs": 2,
        "learning_rate": "1e-2",
        "datasets": [{"path": str(jobs.TICKETS), "type": "chat_template"}],
    }
    report, adapter = train(config, tmp_path)
    assert len(report["losses"]) == 2 * 160 / 32
    assert report["losses"][-1] < report["losses"][0]
    assert (adapter["r"], adapter["lora_alpha"]) == (4, 12)


@pytest.mark.long
def test_a_llama_factory_config_trains_on_pairs_in_two_pods(tiny_model, tmp_path):
    (tmp_path / "data").mkdir()
    pairs = [{"input": f"Ticket {number}?", "good": "Queue: account.", "bad": "No."} for number in range(24)]
    (tmp_path / "data/pairs.json").write_text(json.dumps(pairs))
    columns = {"prompt": "input", "chosen": "good", "rejected": "bad"}
    info = {"pairs": {"file_name": "pairs.json", "ranking": True, "columns": columns}}
    (tmp_path / "data/dataset_info.json").write_text(json.dumps(info))
    config = {
        "model_name_or_path": str(tiny_model),
        "stage": "dpo",
        "do_train": True,
        "output_dir": "out",
        "dataset": "pairs",
        "template": "default",
        "per_device_train_batch_size": 6,
        "learning_rate": 0.01,
    }
    report, adapter = train(config, tmp_path, "--pods", "2")
    assert len(report["losses"]) == 3 * 24 / 12
    assert report["metrics"]["rewardAccuracy"][-1] == 1
    assert (adapter["r"], adapter["lora_alpha"]) == (8, 16)
