"""Translates an accelerate config and its DeepSpeed settings into parts of a spec, and notes what it leaves out."""

import contextlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

Settings = dict[str, Any]
"""Maps dotted paths to values. accelerate's section names are left out of the paths, because pasted configs often lose
their indentation."""

_SETTING = re.compile(r"""\b([a-z][a-z0-9_]+): +(\{.*\}|\[[^\]]*\]|'[^']*'|"[^"]*"|[^\s:]+)(?=\s|$)""")
_DEEPEST = 6
_OFF: tuple[object, ...] = (None, False, "", "no", "none", "auto", [], {})
# The operator works these settings out for itself, so they need no note.
_DERIVED = re.compile(
    r"compute_environment|machine_rank|main_(process_\w+|training_function)|rdzv_backend|same_network|gpu_ids|debug"
    r"|(zero3_(init_flag|save_16bit_model))|deepspeed_(multinode_launcher|hostfile)|steps_per_print|.*\.pin_memory"
    r"|zero_optimization\.(\w*bucket_size|stage3_\w+|overlap_comm|contiguous_gradients|sub_group_size|allgather_\w+)"
)
_WOULD_FAIL = {
    "dynamo_backend": "a compiled model cannot be sharded in 4 bits, so the job runs without compiling",
}
_TRAINING = {
    "gradient_clipping": "maxGradNorm",
    "optimizer.params.lr": "learningRate",
    "optimizer.params.weight_decay": "weightDecay",
    "scheduler.params.warmup_num_steps": "warmupSteps",
}


@dataclass
class Translation:
    """The `training` and `distributed` sections for a config, and notes on what was not carried over."""

    training: dict[str, Any] = field(default_factory=dict)
    distributed: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def parse(text: str) -> Settings:
    """Read a JSON or YAML config. Raise ValueError, with the cause, if the text is not one."""
    problem = "it holds no settings"
    for load in (json.loads, yaml.safe_load):
        try:
            document = load(text)
        except json.JSONDecodeError as error:
            problem = f"line {error.lineno}: {error.msg}" if text.strip() else "it is empty"
        except (ValueError, yaml.YAMLError, RecursionError):
            continue
        else:
            if isinstance(document, dict) and not any(" " in str(key) for key in document):
                return dict(_flattened(document))
    raise ValueError(problem)


def parse_pasted(text: str) -> Settings:
    """Pick the settings out of what `accelerate env` prints, or out of a config that has lost its layout."""
    start = max(0, text.rfind("compute_environment"))
    config = re.split(r"\n\s*\n|\n[A-Z]", text[start:])[0]
    found: Settings = {}
    for name, value in _SETTING.findall(config):
        with contextlib.suppress(yaml.YAMLError):
            found |= _flattened({name: None if value == "None" else yaml.safe_load(value)})
    return found


def _flattened(section: dict[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in section.items():
        if isinstance(value, dict) and prefix.count(".") < _DEEPEST:
            yield from _flattened(value, prefix if str(key).endswith("_config") and not prefix else f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def translate(settings: Settings, pods: int | None = None, gpus: int | None = None) -> Translation:
    """Translate the settings. Each one that is turned on and has no counterpart gets a note.

    `pods` and `gpus` overrule the config's machines and the processes on each.
    """
    left = {
        key: value
        for key, value in settings.items()
        if (value.lower() if isinstance(value, str) else value) not in _OFF
    }
    result = Translation()
    processes = _layout(left, result, pods, gpus)
    _training(left, result, processes)
    for key, value in left.items():
        if not _DERIVED.fullmatch(key):
            why = f": {_WOULD_FAIL[key]}" if key in _WOULD_FAIL else ""
            result.notes.append(f"Not carried over: {_shown(key)} = {_shown(value)}{why}.")
    return result


def _layout(left: Settings, result: Translation, given_pods: int | None, gpus: int | None) -> int:
    """Move the settings for machines, processes and ZeRO from `left` to the result, and return the world size."""
    kind = str(left.pop("distributed_type", "NO")).upper()
    pods, processes = int(_number(left, "num_machines") or 1), int(_number(left, "num_processes") or 1)
    per_pod = max(1, processes // pods)
    if pods * per_pod != processes:
        result.notes.append(
            f"Would fail: {processes} processes do not divide over {pods} machines; each pod gets {per_pod}."
        )
    on_cpu = left.pop("use_cpu", False) or kind == "MULTI_CPU"
    pods, per_pod, on_cpu = given_pods or pods, gpus or per_pod, on_cpu if gpus is None else not gpus
    result.distributed = {
        "pods": pods,
        **({"gpusPerPod": 0, "processesPerPod": per_pod} if on_cpu else {"gpusPerPod": per_pod}),
    }
    stage = int(max(_number(left, "zero_stage") or 0, _number(left, "zero_optimization.stage") or 0)) * (
        kind == "DEEPSPEED"
    )
    if kind == "FSDP":
        offloads = left.pop("fsdp_offload_params", False) in (True, "true")
        result.distributed |= {"strategy": "fsdp", "launcher": "accelerate"} | ({"offload": "all"} if offloads else {})
        return pods * per_pod
    if kind not in ("NO", "MULTI_GPU", "MULTI_CPU", "DEEPSPEED"):
        result.notes.append(f"Not carried over: distributed_type = {_shown(kind)}.")
    elif kind == "DEEPSPEED" and not stage:
        result.notes.append("Check strategy: it is ddp, because the config asks for no ZeRO stage.")
    result.distributed |= {"strategy": f"zero{stage}" if stage else "ddp", "launcher": "accelerate"}
    optimizer, weights = (
        left.pop(f"zero_optimization.offload_{part}.device", left.pop(f"offload_{part}_device", None))
        for part in ("optimizer", "param")
    )
    if "nvme" in (optimizer, weights):
        result.notes.append("Not carried over: offloading to NVMe. The host's memory is used instead.")
    if weights and stage != 3:
        result.notes.append("Not carried over: offloading the weights, which only ZeRO-3 can do.")
    if stage and (optimizer or (weights and stage == 3)):
        result.distributed["offload"] = "all" if weights and stage == 3 else "optimizer"
    return pods * per_pod


def _training(left: Settings, result: Translation, processes: int) -> None:
    """Move the settings for the batch, the optimizer and the precision from `left` to the result."""
    accumulation, micro = _number(left, "gradient_accumulation_steps"), _number(left, "train_micro_batch_size_per_gpu")
    whole = _number(left, "train_batch_size")
    result.training["batchSize"] = int(whole or processes * (accumulation or 1) * (micro or 1))
    if not whole and not micro:
        result.notes.append("Check batchSize: it assumes one example a device, as the real number is in your script.")
    result.training |= {name: value for key, name in _TRAINING.items() if (value := _number(left, key)) is not None}
    enabled = [name for name in ("bf16", "fp16") if left.pop(f"{name}.enabled", None)]
    precision = str(left.pop("mixed_precision", None) or next(iter(enabled), "auto")).lower()
    result.training["precision"] = "bf16" if precision == "bf16" else "auto"
    if precision == "fp16":
        result.notes.append(
            "Would fail for T5 and some others: fp16. auto picks it only where the GPU lacks bf16 and it is safe."
        )
    elif precision not in ("bf16", "auto"):
        result.notes.append(f"Not carried over: mixed_precision = {_shown(precision)}.")


def _number(left: Settings, key: str) -> float | None:
    """Take a positive number out of `left`. Any other value stays there, so that it gets a note."""
    try:
        value = float(left.get(key, ""))
    except (TypeError, ValueError):
        return None
    if not 0 < value < 2**31:
        return None
    del left[key]
    return int(value) if value.is_integer() else value


def _shown(value: object) -> str:
    return "a list or a mapping" if isinstance(value, list | dict) else json.dumps(str(value)[:80])[1:-1]
