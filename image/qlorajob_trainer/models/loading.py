"""Loads the quantised model on this rank's device."""

import functools
import math
import warnings
from typing import Any

import bitsandbytes as bnb
import torch
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM, BitsAndBytesConfig, set_seed
from transformers.integrations.deepspeed import unset_hf_deepspeed_config

from qlorajob.api.plan import Plan
from qlorajob.api.reasons import Reason
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.models.base_model import ModelInfo


def skeleton(plan: Plan, base: ModelInfo) -> Any:
    """Build the model's layers without their weights."""
    unset_hf_deepspeed_config()  # after ZeRO-3, transformers would shard it, and wait for ranks that have left
    try:
        with torch.device("meta"):
            return auto_class(base).from_config(base.config, trust_remote_code=plan.trust_remote_code)
    except ValueError as error:
        if "Unrecognized configuration class" not in str(error):
            raise
        message = f"spec.model.uri: {base.config.model_type} is neither a causal nor an encoder-decoder language model"
        raise Diagnosed(Reason.INVALID_SPEC, message) from None


def bits(plan: Plan, base: ModelInfo) -> int:
    if base.quantization is None:
        return plan.quantization.bits
    return 8 if base.quantization.get("load_in_8bit") else 4


def load(plan: Plan, base: ModelInfo, dtype: torch.dtype, device: torch.device) -> Any:
    """Load and quantise the weights. PEFT's prepare_model_for_kbit_training is not used, as it upcasts to fp32."""
    quantization = BitsAndBytesConfig(
        load_in_4bit=plan.quantization.bits == 4,
        load_in_8bit=plan.quantization.bits == 8,
        bnb_4bit_quant_type=plan.quantization.type,
        bnb_4bit_use_double_quant=plan.quantization.double_quant,
        bnb_4bit_compute_dtype=dtype,
    )
    own_device = {"": device.index if device.type == "cuda" else "cpu"}
    set_seed(plan.training.seed)  # a weight that the files lack is drawn at random, and must be the same on all ranks
    model = auto_class(base).from_pretrained(
        base.name,
        revision=base.revision,
        dtype=dtype,
        # "auto" would spread each rank's copy over all devices. Without a map, the rank's current device is used.
        device_map=None if plan.shards_weights else own_device,
        trust_remote_code=plan.trust_remote_code,
        # Otherwise each train() and eval() puts untried kernels from the hub, or the plain code, in place of ours.
        use_kernels=False,
        **({} if base.quantization else {"quantization_config": quantization}),
    )
    layers = quantized_layers(model)
    if not layers:
        raise Diagnosed(Reason.INVALID_SPEC, "spec.model.uri: bitsandbytes found no layer of this model to quantise")
    for layer in (layer for layer in layers if isinstance(layer, bnb.nn.Linear4bit)):
        # Otherwise the first evaluation repacks the weights for inference, and every later gradient is wrong.
        layer.support_avx512bf16_for_cpu = False
        layer.compute_dtype, layer.compute_type_is_set = dtype, True
        layer.weight.quant_state.dtype = dtype  # a model that is stored quantised names its own
        if device.type == "cpu" and layer.in_features % layer.weight.quant_state.blocksize:
            _dequantize_as_one_row()
        if plan.deepspeed:
            # DeepSpeed converts every floating-point weight to the compute dtype, which would ruin packed ones.
            # A view of the bytes, unlike bnb_4bit_quant_storage, also serves a model that is stored quantised.
            layer.quant_storage = layer.weight.quant_storage = dtype if plan.shards_weights else torch.uint8
            layer.weight.data = layer.weight.data.reshape(-1).view(layer.quant_storage).unsqueeze(1)
    if strays := {str(parameter.device) for parameter in model.parameters() if parameter.device != device}:
        raise Diagnosed(Reason.DEVICE_MAP_MISMATCH, f"the rank is on {device}, but weights are on {sorted(strays)}")
    return model


def quantized_layers(model: Any) -> list[Any]:
    return [module for module in model.modules() if isinstance(module, bnb.nn.Linear4bit | bnb.nn.Linear8bitLt)]


def quantized_bytes(model: Any) -> int:
    """Count the bytes of quantised weights that this rank holds."""
    held = (getattr(layer.weight, "ds_tensor", layer.weight) for layer in quantized_layers(model))
    return sum(weight.numel() * weight.element_size() for weight in held)


@functools.cache
def _dequantize_as_one_row() -> None:
    """Give bitsandbytes' CPU kernel flat weights. With AVX-512 it takes wrong scales if a row ends within a block."""
    name, cpu = "bitsandbytes::dequantize_4bit", torch.DispatchKeySet(torch.DispatchKey.CPU)
    kernel = torch.library.get_kernel(name, "CPU")

    def flat(packed: Any, scales: Any, block: int, kind: str, shape: list[int], dtype: torch.dtype) -> Any:
        return kernel.call_boxed(cpu, packed, scales, block, kind, [math.prod(shape)], dtype).view(shape)

    with warnings.catch_warnings(action="ignore"):  # that a kernel is replaced
        torch.library.register_kernel(name, "cpu", flat)


def auto_class(base: ModelInfo) -> Any:
    return AutoModelForSeq2SeqLM if base.config.is_encoder_decoder else AutoModelForCausalLM
