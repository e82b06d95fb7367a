"""Adds the LoRA adapter to a model, loads it and saves it. A broken adapter is never saved."""

import copy
import json
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model, get_peft_model_state_dict, set_peft_model_state_dict
from peft.tuners.lora import LoraLayer
from peft.utils.transformers_weight_conversion import convert_peft_adapter_state_dict_for_transformers
from safetensors.torch import load_file
from transformers import set_seed

from qlorajob.api.plan import Plan
from qlorajob.api.reasons import Reason
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.models import adapter_config, architecture, experts, targets, token_rows
from qlorajob_trainer.models.base_model import ModelInfo
from qlorajob_trainer.models.token_rows import TokenRows

Weights = dict[str, torch.Tensor]

WEIGHTS_FILE, CONFIG_FILE = "adapter_model.safetensors", adapter_config.FILE


def add(model: Any, plan: Plan, base: ModelInfo, rows: TokenRows | None = None) -> Any:
    """Add LoRA, shaped as any starting adapter is, and make those `rows` of the embedding and the head trainable."""
    lora, skeleton = plan.lora, architecture.skeleton(base)
    chosen = copy.deepcopy(base.adapter.settings) if base.adapter else targets.resolve(skeleton, lora, base.recipe)
    # PEFT refuses to adapt experts, and so to load their adapter, if its config has dropout.
    drops_itself = not chosen.get("target_parameters")
    config = LoraConfig(
        task_type=task_of(base),
        r=lora.rank,
        lora_dropout=lora.dropout if drops_itself else 0.0,
        modules_to_save=lora.modules_to_save or None,
        trainable_token_indices=rows or None,
        use_rslora=lora.rs_lora,
        use_dora=lora.dora,
        **{"lora_alpha": lora.alpha} | chosen,
    )
    set_seed(plan.training.seed)
    adapted = get_peft_model(model, config, revision=base.revision)
    if base.uri:
        adapted.active_peft_config.base_model_name_or_path = base.uri
    has_experts = base.recipe > 1 and any(map(architecture.is_experts, skeleton.modules()))
    if has_experts and isinstance(chosen["target_modules"], list):
        adapted.active_peft_config.target_modules = set(chosen["target_modules"])  # PEFT has shortened them
    for layer in layers(adapted).values() if lora.dropout and not drops_itself else ():
        layer.lora_dropout[adapted.active_adapter] = torch.nn.Dropout(lora.dropout)
    for weight in trainable(adapted).values():
        weight.data = weight.data.float()  # in 16 bits, small updates to a layer that is trained whole would be lost
    experts.take_over(adapted)
    if rows and not base.adapter:  # a starting adapter has learnt to work with the rows as they are
        token_rows.revive(adapted)
    token_rows.spare_memory(adapted)
    return adapted


def task_of(base: ModelInfo) -> str:
    return "SEQ_2_SEQ_LM" if base.config.is_encoder_decoder else "CAUSAL_LM"


def layers(adapted: Any) -> dict[str, Any]:
    """Return PEFT's LoRA layers, by the paths of the layers and the parameters that they adapt."""
    found = ((path, each) for path, each in adapted.get_base_model().named_modules() if isinstance(each, LoraLayer))
    return {
        f"{path.replace('.base_layer', '')}.{getattr(each, 'parameter_name', '')}".rstrip("."): each
        for path, each in found
    }


def rows_in(folder: Path) -> TokenRows:
    """Return the tokens' rows that a saved adapter trains."""
    return json.loads((folder / CONFIG_FILE).read_bytes()).get("trainable_token_indices") or {}


def trainable(model: Any) -> Weights:
    return {name: weight for name, weight in model.named_parameters() if weight.requires_grad}


def size(model: Any) -> int:
    """Count the trained numbers, with those that other ranks hold."""
    return sum(getattr(weight, "ds_numel", weight.numel()) for weight in trainable(model).values())


def save(model: Any, weights: Weights, folder: Path) -> None:
    """Save `weights` as a PEFT adapter, and check the file. The model's own weights may be one rank's shards."""
    if broken := next((name for name, weight in weights.items() if not weight.isfinite().all()), None):
        raise Diagnosed(Reason.LOSS_DIVERGED, f"the adapter's {broken} is not finite")
    model.save_pretrained(folder, state_dict=dict(weights), save_embedding_layers=False)
    expected = size(model)
    if (saved := sum(weight.numel() for weight in load_file(folder / WEIGHTS_FILE).values())) < expected:
        raise Diagnosed(Reason.CHECKPOINT_CORRUPT, f"only {saved} of the adapter's {expected} numbers were saved")


def load(model: Any, folder: Path) -> None:
    saved = load_file(folder / WEIGHTS_FILE)
    if missing := get_peft_model_state_dict(model, save_embedding_layers=False).keys() - saved.keys():
        raise Diagnosed(Reason.CHECKPOINT_CORRUPT, f"the checkpoint lacks {min(missing)}")
    set_peft_model_state_dict(model, saved)


def as_loaded(tensors: Weights, adapted: Any) -> Weights:
    """Convert tensors that were saved under an older transformers as PEFT does, which renames layers and fuses some."""
    return dict(convert_peft_adapter_state_dict_for_transformers(adapted, adapted.active_peft_config, tensors))


def require_loadable(skeleton: Any) -> None:
    """Fail if PEFT would drop part of this adapter on loading it. In some families it renames keys that are right."""
    saved = get_peft_model_state_dict(skeleton, save_embedding_layers=False)
    if lost := [key for key in set_peft_model_state_dict(skeleton, saved).unexpected_keys if ".lora_" in key]:
        problem = f"PEFT would take part of this model's adapter for {min(lost)}, and so never load it"
        raise Diagnosed(Reason.INVALID_SPEC, f"spec.lora.targetModules: {problem}; leave such layers out")


def require_trained(weights: Weights) -> None:
    if not any(weight.any() for name, weight in weights.items() if "lora_B" in name or "lora_embedding_A" in name):
        raise Diagnosed(Reason.NO_GRADIENT, "no step changed the adapter")
