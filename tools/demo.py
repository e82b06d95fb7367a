"""`make demo`: trains examples/demo.yaml, then fails examples/ready-twice.yaml, on a cluster if the host has one."""

import json
import logging
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from qlorajob.api.status import Status
from qlorajob.cli import text

ROOT = Path(__file__).parent.parent
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = "I was billed for a plan that I had cancelled. This is urgent!"
_JOB_SECONDS = 1800


def heading(words: str) -> None:
    print(f"\n== {words}", flush=True)


def kubectl(*arguments: str) -> str:
    command = [str(ROOT / ".cluster/run"), "kubectl", *arguments]
    return subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout


def run_on_cluster(manifest: str, name: str) -> Status:
    print(f"$ kubectl apply -f {manifest}\n{kubectl('apply', '-f', manifest)}", end="", flush=True)
    shown, deadline = "", time.monotonic() + _JOB_SECONDS
    while time.monotonic() < deadline:
        status = Status.model_validate(json.loads(kubectl("get", "qlj", name, "-o", "json"))["status"])
        if status.finished:
            print(f"$ kubectl get qlj\n{kubectl('get', 'qlj')}")
            return status
        line = text.progress(status.progress) if status.progress else status.message
        if line and line != shown:
            print(f"  {status.phase:<8} {line}", flush=True)
            shown = line
        time.sleep(1)
    sys.exit(f"{name} has not finished after {_JOB_SECONDS} s: see `.cluster/run kubectl describe qlj {name}`")


def run_here(manifest: str, volume: Path) -> Status:
    command = ["qlorajob", "run", manifest, "--volume", f"demo={volume}", "--output", "json"]
    print("$", *command, flush=True)
    return Status.model_validate_json(subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE).stdout)


def fill(volume: Path) -> None:
    import transformers

    transformers.utils.logging.disable_progress_bar()
    shutil.rmtree(volume / "tickets", ignore_errors=True)
    volume.mkdir(parents=True, exist_ok=True)
    shutil.copy(ROOT / "examples/data/tickets.jsonl", volume)
    for loader in (transformers.AutoTokenizer, transformers.AutoModelForCausalLM):  # the pods have no network
        loader.from_pretrained(MODEL, cache_dir=volume / "models")
    subprocess.run(["chmod", "-R", "a+rwX", volume], check=True)  # the pods are not root, and hostPath ignores fsGroup


def compare_answers(volume: Path) -> None:
    import torch
    import transformers
    from peft import PeftModel

    logging.getLogger("bitsandbytes").setLevel(logging.ERROR)  # it looks for inference kernels that are not needed here
    adapter = volume / "tickets/adapter"
    tokenizer = transformers.AutoTokenizer.from_pretrained(adapter)
    prompt = tokenizer.apply_chat_template(
        [{"role": "user", "content": QUESTION}], add_generation_prompt=True, return_tensors="pt"
    )

    def answer(model: Any) -> str:
        tokens = model.generate(**prompt, max_new_tokens=32, do_sample=False)[0, prompt["input_ids"].shape[1] :]
        return " ".join(tokenizer.decode(tokens, skip_special_tokens=True).split())

    in_4_bits = transformers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
    model = transformers.AutoModelForCausalLM.from_pretrained(
        MODEL, cache_dir=volume / "models", dtype=torch.float32, quantization_config=in_4_bits, device_map={"": "cpu"}
    )
    for module in model.modules():
        module.support_avx512bf16_for_cpu = False  # bitsandbytes' fast path takes only some shapes of layer
    print(f"Question: {QUESTION}\nBefore:   {answer(model)}")
    print(f"After:    {answer(PeftModel.from_pretrained(model, adapter))}")


def main() -> None:
    on_cluster = subprocess.run([ROOT / "tests/cluster/check-host.sh"], stderr=subprocess.DEVNULL).returncode == 0
    volume = ROOT / (".cluster/shared/demo" if on_cluster else ".cache/demo")
    if on_cluster:
        heading("Starting a two-node Kubernetes and installing the chart")
        subprocess.run([ROOT / "tests/cluster/deploy.sh", ROOT / ".cluster"], check=True)
        kubectl("delete", "qlj", "tickets", "ready-twice", "--ignore-not-found", "--cascade=foreground")
    else:
        heading("This host cannot run the embedded cluster (see above), so the pods are processes of `qlorajob run`")

    def run(manifest: str, name: str) -> Status:
        return run_on_cluster(manifest, name) if on_cluster else run_here(manifest, volume)

    heading(f"Fine-tuning {MODEL} in 4 bits on two pods")
    fill(volume)
    trained = run("examples/demo.yaml", "tickets")
    if trained.result is None:
        sys.exit(text.failure(trained.failure) if trained.failure else "The job was stopped.")
    print(f"Held-out loss: {trained.result.eval_loss_before:.3f} before, {trained.result.eval_loss_after:.3f} after")
    compare_answers(volume)

    heading("Applying a script that checkpoints reentrantly under DDP")
    failed = run("examples/ready-twice.yaml", "ready-twice")
    if failed.failure is None:
        sys.exit("The script was meant to fail, and did not.")
    print(text.failure(failed.failure))
    if on_cluster:
        heading("The cluster is still up: try `.cluster/run kubectl describe qlj`. `make cluster-down` removes it.")


if __name__ == "__main__":
    main()
