"""Turns a valid spec into the trainer's plan."""

from collections.abc import Callable
from typing import Any

from qlorajob.api.locations import bucket_settings
from qlorajob.api.plan import Owner, Place, Plan
from qlorajob.api.spec import Distributed, Evaluation, Objective, Spec
from qlorajob.api.uri import Uri

# DeepSpeed's default buckets take gigabytes, which an adapter's gradients never fill.
_BUCKET_ELEMENTS = 2**22
_NOBODY = Owner(name="", uid="", attempt=0)  # the owner of a plan that is inspected and never run


def locations(spec: Spec, volume_folder: Callable[[Uri], str]) -> dict[str, str]:
    """Map each URI's field path to the name that the pod uses for it: a path, a repository or the URI itself."""

    def locate(field: str, uri: Uri) -> str:
        if uri.is_volume:
            return f"{volume_folder(uri)}/{uri.path}".rstrip("/")
        if uri.scheme == "file":
            return uri.path
        return uri.name if field in ("model.uri", "model.adapter") and uri.scheme == "hf" else spec.uri_texts()[field]

    return {field: locate(field, uri) for field, uri in spec.uris().items()}


def deepspeed_config(distributed: Distributed) -> dict[str, Any] | None:
    """Return the DeepSpeed config for a ZeRO strategy, or None for any other.

    The batch sizes, the clipping and the precision are "auto". The training code fills them in, so they cannot
    disagree.
    """
    if not distributed.uses_deepspeed:
        return None
    zero: dict[str, Any] = {
        "stage": int(distributed.strategy[-1]),
        "reduce_bucket_size": _BUCKET_ELEMENTS,
        "allgather_bucket_size": _BUCKET_ELEMENTS,
    }
    in_host_memory = {"device": "cpu", "pin_memory": distributed.gpus_per_pod > 0}
    if distributed.offload != "none":
        zero["offload_optimizer"] = in_host_memory
    if distributed.offload == "all":
        zero["offload_param"] = in_host_memory
    if distributed.strategy == "zero3":
        zero |= {"stage3_param_persistence_threshold": "auto", "stage3_gather_16bit_weights_on_model_save": True}
    batch = ("train_batch_size", "train_micro_batch_size_per_gpu", "gradient_accumulation_steps", "gradient_clipping")
    return {
        "zero_optimization": zero,
        **dict.fromkeys(batch, "auto"),
        "bf16": {"enabled": "auto"},
        "fp16": {"enabled": "auto"},
        "zero_force_ds_cpu_optimizer": False,  # torch's fused AdamW is fast enough for an adapter
    }


def plan(spec: Spec, located: dict[str, str], owner: Owner = _NOBODY) -> Plan | None:
    """Return the built-in trainer's plan, or None for a job that runs its own script."""
    if spec.script or not (spec.model and spec.dataset and spec.output):
        return None
    model = spec.uris()["model.uri"]
    places = {field: _place(spec, field, f"{field}.uri", located) for field in spec.remotes()}
    source, *other_sources = (places[field] for field in spec.dataset.sources())
    on_gpu = spec.distributed.gpus_per_pod > 0
    return Plan(
        owner=owner,
        model=located["model.uri"],
        model_is_folder=model.scheme != "hf",
        model_source=places["model"] if model.is_bucket else None,
        model_revision=model.revision,
        adapter=_place(spec, "model", "model.adapter", located) if spec.model.adapter else None,
        add_tokens=spec.model.add_tokens,
        chat_template=spec.model.chat_template,
        chat_template_args=spec.model.chat_template_args or None,
        trust_remote_code=spec.model.trust_remote_code,
        source=source,
        other_sources=other_sources,
        dataset=spec.dataset,
        output=places["output"],
        merge=spec.output.merge,
        merge_into=None if spec.output.merge_into == "auto" else spec.output.merge_into,
        formats=sorted(set(spec.output.formats or ())),
        copies=[place for field, place in places.items() if field.startswith("output.publish")],
        quantization=spec.quantization,
        lora=spec.lora,
        objective=spec.objective or Objective(),
        evaluation=spec.evaluation or Evaluation(),
        training=spec.training,
        device="cuda" if on_gpu else "cpu",
        strategy=spec.distributed.strategy,
        world_size=spec.distributed.world_size,
        deepspeed=deepspeed_config(spec.distributed),
        offloads_weights=spec.distributed.offload == "all" and not spec.distributed.uses_deepspeed,
    )


def _place(spec: Spec, field: str, uri_field: str, located: dict[str, str]) -> Place:
    """Return the place that `uri_field` names, which is reached with the settings of the section `field`."""
    uri, section = spec.uris()[uri_field], spec.remotes()[field]
    if uri.is_volume or uri.scheme == "file":
        return Place(scheme="file", path=located[uri_field], field=field)
    settings = {"field": field, "private": getattr(section, "private", True)} | bucket_settings(section)
    if oci := spec.registries().get(field):
        settings["oci"] = oci.model_copy(update={"ca": located.get(f"{field}.oci.ca")})
    return Place.model_validate(vars(uri) | settings)
