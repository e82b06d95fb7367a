"""Checks the rules that span several fields. All findings are reported, so one round of edits can fix them."""

from collections.abc import Iterator

from qlorajob.api.defaults import ClusterDefaults
from qlorajob.api.locations import AZURE_ACCOUNT_VARIABLE, BUCKET_SECTIONS, Azure, reached_by
from qlorajob.api.spec import TRAINER_NEEDS, Distributed, Spec, Training, parse_uri
from qlorajob.planning import output_checks, pod_checks, recipe_checks
from qlorajob.planning.findings import Finding
from qlorajob.sizing.placement import why_not_sharded


def _sources_and_uris(spec: Spec) -> Iterator[Finding]:
    for field, rule in TRAINER_NEEDS.items():
        if spec.script is None and getattr(spec, field) is None:
            yield Finding(f"spec.{field}", rule.message)
    for path, text in spec.uri_texts().items():
        try:
            parse_uri(path, text)
        except ValueError as error:
            yield Finding(f"spec.{path}", str(error))
    if spec.script and spec.output and (spec.output.merge or spec.output.formats or spec.output.publish):
        yield Finding(
            "spec.output", "merge, formats and publish are the built-in trainer's, which spec.script replaces"
        )
    if spec.output and spec.output.merge_into and not spec.output.merge:
        yield Finding("spec.output.mergeInto", "has no effect unless spec.output.merge is true")


def _buckets(spec: Spec) -> Iterator[Finding]:
    pod_may_name_account = spec.pod.env_from or any(each.name == AZURE_ACCOUNT_VARIABLE for each in spec.pod.env)
    for path, section in spec.remotes().items():
        # What `dataset.eval` inherits is reported once, where it is written.
        as_written = spec.dataset.eval if path == "dataset.eval" and spec.dataset else section
        texts = reached_by(section)
        schemes = {text.partition("://")[0] for text in texts if "://" in text}
        for scheme, name in BUCKET_SECTIONS.items():
            if getattr(as_written, name) and scheme not in schemes:
                subject = "neither uri nor adapter is" if texts[1:] else "the URI is not"
                yield Finding(f"spec.{path}.{name}", f"has no effect, as {subject} {scheme}://")
        azure = section.azure or Azure()
        if "az" in schemes and not (azure.account or azure.credentials_secret or pod_may_name_account):
            message = f"is required for an az:// URI, unless a Secret or spec.pod.env sets {AZURE_ACCOUNT_VARIABLE}"
            yield Finding(f"spec.{path}.azure.account", message)


def _strategy(spec: Spec) -> Iterator[Finding]:
    distributed = spec.distributed
    strategy, offload = distributed.strategy, distributed.offload
    if offload == "all" and strategy not in ("zero3", "fsdp", "auto"):
        yield Finding("spec.distributed.offload", "all needs the strategy fsdp or zero3, which can move the weights")
    if offload == "optimizer" and not distributed.uses_deepspeed:
        advice = "use a paged optimizer" if strategy == "ddp" else "use all"
        yield Finding("spec.distributed.offload", f"needs zero1, zero2 or zero3; under {strategy}, {advice}")
    if spec.script is not None:
        if strategy in ("fsdp", "auto"):
            yield Finding(
                "spec.distributed.strategy", f"{strategy} is the built-in trainer's: use ddp, and shard in the script"
            )
    elif strategy in ("zero3", "fsdp") or (strategy == "auto" and offload == "all"):
        for field, reason in why_not_sharded(spec.quantization, spec.lora, spec.training).items():
            yield Finding(f"spec.{field}", reason)
    elif distributed.uses_deepspeed and spec.training.optimizer != "adamw":
        yield Finding("spec.training.optimizer", f"must be adamw under {strategy}, which shards its state already")


def _training(spec: Spec) -> Iterator[Finding]:
    training, ranks = spec.training, spec.distributed.world_size
    if training.epochs is not None and training.max_steps is not None:
        yield Finding("spec.training.maxSteps", Training.ONE_LENGTH.message)
    if training.warmup_ratio is not None and training.warmup_steps is not None:
        yield Finding("spec.training.warmupSteps", Training.ONE_WARM_UP.message)
    if spec.distributed.processes_per_pod is not None and spec.distributed.gpus_per_pod:
        yield Finding("spec.distributed.processesPerPod", Distributed.CPU_ONLY.message)
    if spec.script is not None:
        return
    if training.batch_size < ranks:
        message = f"is {training.batch_size}, which leaves some of the {ranks} ranks idle: use at least {ranks}"
        yield Finding("spec.training.batchSize", message)
    if training.precision == "fp16" and not spec.distributed.gpus_per_pod:
        yield Finding("spec.training.precision", "fp16 needs a GPU: use auto, fp32 or bf16")
    if "all-linear" in spec.lora.target_modules and len(spec.lora.target_modules) > 1:
        yield Finding("spec.lora.targetModules", "all-linear must be the only entry")


def check(spec: Spec, defaults: ClusterDefaults) -> Iterator[Finding]:
    """Yield every finding about a spec whose fields are each valid by themselves."""
    for each in (_sources_and_uris, _buckets, _strategy, _training):
        yield from each(spec)
    yield from recipe_checks.check(spec)
    yield from output_checks.check(spec)
    yield from pod_checks.check(spec, defaults)
