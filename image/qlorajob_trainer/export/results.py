"""Puts a finished training's results in the output: the adapter and its report, then its other forms and copies."""

import json
import shutil
from pathlib import Path
from typing import Any

from qlorajob.api.locations import MergeTarget
from qlorajob.api.reasons import Reason
from qlorajob.api.report import ExportChecks, Report
from qlorajob_supervisor.protocol import channel
from qlorajob_supervisor.protocol.records import CompleteRecord
from qlorajob_trainer.export import card, checks, merge, reloading
from qlorajob_trainer.export.checks import LossCheck
from qlorajob_trainer.export.gguf import conversion
from qlorajob_trainer.export.reloading import StreamedModel
from qlorajob_trainer.models import adapter, base_model, lineage
from qlorajob_trainer.models.adapter import Weights
from qlorajob_trainer.models.loading import ModelLoader
from qlorajob_trainer.preflight import gguf_layout
from qlorajob_trainer.preflight.setup import Setup
from qlorajob_trainer.storage import documents, publish
from qlorajob_trainer.storage.output import GGUF_FILE, REPORT_FILE, OutputWriter

_WORSE_MERGE, _GGUF_WARNING = "merged/ has a loss of", "gguf/"
_NEGLIGIBLE_LOSS = 0.01
# A shard is held in memory until it is written, so it is a small part of what the training took.
_SHARDS_IN_THE_PEAK = 8
_PROCESSOR_FILES = ("processor_config.json", "preprocessor_config.json", "video_preprocessor_config.json")


def require_possible(setup: Setup, loader: ModelLoader, model: Any) -> None:
    """Fail before the training if its adapter could not be merged or converted afterwards."""
    if "gguf" in setup.plan.formats:
        gguf_layout.of(model, setup.base)
    if setup.plan.merge and setup.group.is_leader:
        merge.Merge(loader, model)
        if setup.store and not setup.store.writable_root:
            _require_room_to_stage(2 * sum(each.numel() for each in loader.stored.skeleton.parameters()), setup.scratch)


def _require_room_to_stage(needed: int, scratch: Path) -> None:
    if (free := shutil.disk_usage(scratch).free) < needed:
        sizes = f"needs at least {needed / 2**20:,.1f} MiB of the pod's disk, which has {free / 2**20:,.1f} MiB free"
        raise channel.Diagnosed(Reason.DISK_FULL, f"for this kind of output the merged model {sizes}")


def save_adapter(setup: Setup, output: OutputWriter | None, model: Any, weights: Weights, report: Report) -> None:
    """Check that the ranks have trained one and the same adapter, and commit it. All ranks must call it."""
    adapter.require_trained(weights)
    sums = setup.group.gather(sum(weight.double().abs().sum().item() for weight in weights.values()))
    if max(sums) - min(sums) > 1e-6 * max(sums):
        raise channel.Diagnosed(Reason.RANKS_DIVERGED, "the ranks ended with different adapters, so they trained apart")
    if output:
        staged = output.stage("adapter")
        adapter.save(model, weights, staged)
        _save_for_generation(setup, staged)
        lineage.write(setup.base, staged)
        card.write(setup.plan, report, staged)
        output.withdraw_report()  # an earlier one would vouch for this adapter
        output.commit("adapter", staged)
        output.commit_file(REPORT_FILE, documents.encode(report))  # it comes last, and marks the training as complete


def export(setup: Setup, output: OutputWriter, report: Report) -> None:
    """Check, convert, merge and publish. The adapter is safe by now, so after a failure an attempt comes back here."""
    plan, found = setup.plan, report.export_checks
    must_merge = plan.merge and not _has_merged(output, found, plan.merge_into)
    must_convert = "gguf" in plan.formats and not output.is_whole("gguf")
    if must_merge or must_convert or (found and found.adapter_loss is None):
        report = _Export(setup, output, report).run(must_merge, must_convert)
    for copy in plan.copies:
        publish.send(copy, output, plan, setup.scratch)
    channel.send(CompleteRecord.from_wire(report.to_wire()))


def _has_merged(output: OutputWriter, found: ExportChecks | None, wanted: MergeTarget | None) -> bool:
    """Say whether merged/ is whole, and is of this adapter. An output without checks was merged into the original."""
    merged_into = found.merged_into if found else "original"
    return merged_into is not None and wanted in (None, merged_into) and output.is_whole("merged")


class _Export:
    def __init__(self, setup: Setup, output: OutputWriter, report: Report) -> None:
        self._setup, self._output, self._report = setup, output, report
        self._check, self._saved = LossCheck(setup, report), output.store.get_folder("adapter")
        self._found = report.export_checks or checks.begun(setup.data, self._check.sample)
        if not report.export_checks and "merged" in output.store.children(""):
            self._note(merged_into="original")  # as older trainers did, which the new checks must go on saying
        self._warnings = report.warnings
        self._on_original: float | None = None

    def run(self, must_merge: bool, must_convert: bool) -> Report:
        """Write what is missing, and then the report with its losses. Return that report."""
        base = reloading.base_of(self._setup)
        adapter_loss = self._checked_adapter(base)
        converted = self._convert(base, adapter_loss) if must_convert else None
        if must_merge:
            (staged, expected), absent = self._merge(base, adapter_loss), base.loader.absent
            del base
            reloading.free_memory()
            merged_loss = self._checked_merge(staged, expected, absent)
            self._output.commit("merged", staged)
            self._withdraw_warnings(_WORSE_MERGE)
            if self._found.merged_into == "original" and merged_loss > checks.WORSE_BEYOND * adapter_loss:
                losses = f"{merged_loss:.4f}, where the trained model has {adapter_loss:.4f}"
                advice = "The adapter was trained against quantised weights: set spec.output.mergeInto to dequantized."
                self._warn(f"{_WORSE_MERGE} {losses}. {advice}")
        self._setup.group.log(f"export checks: {json.dumps(self._found.to_wire())}")
        report = self._report.model_copy(update={"export_checks": self._found, "warnings": self._warnings})
        self._output.commit_file(REPORT_FILE, documents.encode(report))
        if converted:  # after its warnings, since a whole gguf/ is not made again
            self._output.commit("gguf", converted)
        return report

    def _checked_adapter(self, base: StreamedModel) -> float:
        try:
            with checks.blaming("adapter"):
                reloading.require_same_tokenizer(self._setup, self._saved)
                base.add_adapter(self._saved)
                loss = self._check.loss_of(base.model)
            self._check.require_alike("adapter", loss, self._found.trained_loss)
        except channel.Diagnosed:
            self._output.withdraw_report()  # so that another run saves it again from the checkpoint
            raise
        self._note(adapter_loss=loss)
        return loss

    def _convert(self, base: StreamedModel, adapter_loss: float) -> Path:
        """Write gguf/ from the adapter whose loss has just been checked, and return the folder."""
        setup, staged = self._setup, self._output.stage("gguf")
        self._withdraw_warnings(_GGUF_WARNING)
        self._warn(*conversion.write(setup, base.model, _stop_tokens(setup), staged))
        # A base model in GGUF is made from the original weights, which one that bitsandbytes has quantised lacks.
        loss = adapter_loss if setup.base.is_bitsandbytes else self._original_loss(base, adapter_loss)
        if loss > checks.WORSE_BEYOND * adapter_loss + _NEGLIGIBLE_LOSS:
            losses = f"{loss:.4f}, where the trained model has {adapter_loss:.4f}"
            advice = "set spec.quantization.bits to 16, or set spec.output.merge and convert merged/ with llama.cpp"
            problem = f"{_GGUF_WARNING}{GGUF_FILE} has a loss on the original weights of {losses}"
            self._warn(f"{problem}. It was trained against quantised ones: {advice}.")
        return staged

    def _original_loss(self, base: StreamedModel, adapter_loss: float) -> float:
        """Switch to the original weights, and return the adapter's loss on those. It is measured once."""
        base.is_quantized = False
        if self._on_original is None:
            self._on_original = adapter_loss if self._report.bits == 16 else self._check.loss_of(base.model)
        self._note(original_loss=self._on_original)
        return self._on_original

    def _merge(self, base: StreamedModel, adapter_loss: float) -> tuple[Path, float]:
        """Choose the weights and write the merged model. Return its folder, and the loss that it must have."""
        setup, wanted, original_loss = self._setup, self._setup.plan.merge_into, None
        # The cross-entropy cannot tell which weights keep a preference, and those that it was learnt on surely do.
        if not wanted and setup.plan.objective.type != "sft" and self._report.bits != 16:
            wanted = "dequantized"
        if wanted != "dequantized":
            original_loss = self._original_loss(base, adapter_loss)
        if original_loss is not None and (wanted or original_loss <= adapter_loss):
            target, expected = "original", original_loss
        else:
            target, expected, base.is_quantized = "dequantized", adapter_loss, True
        self._note(original_loss=self._on_original, merged_into=target)
        staged, in_fp32 = self._output.stage("merged"), self._report.precision == "fp32"
        shard_bytes = min(merge.SHARD_BYTES, self._report.peak_memory_bytes // _SHARDS_IN_THE_PEAK)
        (planned := merge.Merge(base.loader, base.model)).write(base, self._saved, staged, in_fp32, shard_bytes)
        merge.write_companions(setup.base, self._saved, staged, in_fp32, planned.unties)
        _save_for_generation(setup, staged)
        return staged, expected

    def _checked_merge(self, staged: Path, expected: float, may_lack: list[str]) -> float:
        with checks.blaming("merged"):
            reloading.require_same_tokenizer(self._setup, staged)
            loss = self._check.loss_of(reloading.merged(self._setup, staged, may_lack))
        self._check.require_alike("merged", loss, expected)
        self._note(merged_loss=loss)
        return loss

    def _note(self, **figures: Any) -> None:
        self._found = self._found.model_copy(update=figures)

    def _warn(self, *warnings: str) -> None:
        self._warnings = [*warnings, *self._warnings]
        for warning in warnings:
            self._setup.group.warn(warning)

    def _withdraw_warnings(self, beginning: str) -> None:
        self._warnings = [each for each in self._warnings if not each.startswith(beginning)]


def _stop_tokens(setup: Setup) -> list[int]:
    return list(dict.fromkeys([*setup.data.summary.stop_tokens, *setup.base.stop_tokens]))


def _save_for_generation(setup: Setup, folder: Path) -> None:
    """Save the tokenizer with its template, any processor, and a generation config that stops where it was taught."""
    base = setup.base
    base.tokenizer.save_pretrained(folder)
    for name in _PROCESSOR_FILES if base.is_multimodal else ():
        if path := base_model.fetch(base.name, base.revision, base.folder, name):
            shutil.copyfile(path, folder / name)
    stops = _stop_tokens(setup)
    changed = {"eos_token_id": stops, "_from_model_config": False} if set(stops) - set(base.stop_tokens) else {}
    (folder / "generation_config.json").write_text(json.dumps(base.generation_config | changed, indent=2) + "\n")
