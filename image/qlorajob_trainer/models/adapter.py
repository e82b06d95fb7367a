"""Adds the LoRA adapter to a model, loads it and saves it. A broken adapter is never saved."""

import json
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model, get_peft_model_state_dict, set_peft_model_state_dict
from safetensors.torch import load_file
from transformers import set_seed
from transformers.pytorch_utils import Conv1D

from qlorajob.api.plan import Plan
from qlorajob.api.reasons import Reason
from qlorajob.api.spec import Lora
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.models import token_rows
from qlorajob_trainer.models.base_model import ModelInfo
from qlorajob_trainer.models.token_rows import TokenRows

Weights = dict[str, torch.Tensor]

WEIGHTS_FILE, CONFIG_FILE = "adapter_model.safetensors", "adapter_config.json"


def require_targets(model: Any, lora: Lora) -> None:
    """Fail if a target module matches no layer. PEFT itself fails only when none of them does."""
    modules = dict(model.named_modules())
    linear = {name: module for name, module in modules.items() if isinstance(module, torch.nn.Linear | Conv1D)}
    wanted = [name for name in (*lora.target_modules, *lora.modules_to_save) if name != "all-linear"]
    if absent := [name for name in wanted if not _matching(name, modules)]:
        known = ", ".join(sorted({name.rpartition(".")[2] for name in linear}))
        message = f"the model has no {', '.join(absent)}; its linear layers are {known}"
        raise Diagnosed(Reason.LORA_TARGET_NOT_FOUND, message)
    quantised = set(linear.values()) - {model.get_output_embeddings()}
    for name in lora.modules_to_save:
        if any(quantised.intersection(module.modules()) for module in _matching(name, modules)):
            message = f"spec.lora.modulesToSave: {name} is quantised, and cannot be trained whole; make it a target"
            raise Diagnosed(Reason.INVALID_SPEC, message)


def add(model: Any, plan: Plan, base: ModelInfo, rows: TokenRows | None = None) -> Any:
    """Add LoRA, and make those `rows` of the embedding and the head trainable."""
    lora = plan.lora
    config = LoraConfig(
        task_type="SEQ_2_SEQ_LM" if base.config.is_encoder_decoder else "CAUSAL_LM",
        r=lora.rank,
        lora_alpha=lora.alpha,
        lora_dropout=lora.dropout,
        target_modules="all-linear" if lora.target_modules == ["all-linear"] else lora.target_modules,
        modules_to_save=lora.modules_to_save or None,
        trainable_token_indices=rows or None,
        use_rslora=lora.rs_lora,
        use_dora=lora.dora,
    )
    set_seed(plan.training.seed)
    adapted = get_peft_model(model, config, revision=base.revision)
    for weight in trainable(adapted).values():
        weight.data = weight.data.float()  # in 16 bits, small updates to a layer that is trained whole would be lost
    if rows:
        token_rows.revive(adapted)
        token_rows.spare_memory(adapted)
    return adapted


def rows_in(folder: Path) -> TokenRows:
    """Return the tokens' rows that a saved adapter trains."""
    return json.loads((folder / CONFIG_FILE).read_bytes()).get("trainable_token_indices") or {}


def trainable(model: Any) -> Weights:
    return {name: weight for name, weight in model.named_parameters() if weight.requires_grad}


def save(model: Any, weights: Weights, folder: Path) -> None:
    """Save `weights` as a PEFT adapter, and check the file. The model's own weights may be one rank's shards."""
    if broken := next((name for name, weight in weights.items() if not weight.isfinite().all()), None):
        raise Diagnosed(Reason.LOSS_DIVERGED, f"the adapter's {broken} is not finite")
    model.save_pretrained(folder, state_dict=dict(weights), save_embedding_layers=False)
    expected = sum(getattr(weight, "ds_numel", weight.numel()) for weight in trainable(model).values())
    if (saved := sum(weight.numel() for weight in load_file(folder / WEIGHTS_FILE).values())) < expected:
        raise Diagnosed(Reason.CHECKPOINT_CORRUPT, f"only {saved} of the adapter's {expected} numbers were saved")


def load(model: Any, folder: Path) -> None:
    saved = load_file(folder / WEIGHTS_FILE)
    if missing := get_peft_model_state_dict(model, save_embedding_layers=False).keys() - saved.keys():
        raise Diagnosed(Reason.CHECKPOINT_CORRUPT, f"the checkpoint lacks {min(missing)}")
    set_peft_model_state_dict(model, saved)


def require_trained(weights: Weights) -> None:
    if not any(weight.any() for name, weight in weights.items() if "lora_B" in name or "lora_embedding_A" in name):
        raise Diagnosed(Reason.NO_GRADIENT, "no step changed the adapter")


def _matching(wanted: str, modules: dict[str, Any]) -> list[Any]:
    return [module for name, module in modules.items() if f".{name}".endswith(f".{wanted}")]
