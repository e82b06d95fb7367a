"""Chooses the fast paths that give the plain path's loss and gradients for this model on this device.

Trying each is safer than a list of models: a recurrent layer, unusual logits or a kernel that this GPU lacks all show.
"""

import torch

from qlorajob.sizing import memory
from qlorajob_trainer.distributed.group import ProcessGroup
from qlorajob_trainer.kernels import fast_paths, linear4bit
from qlorajob_trainer.kernels.fast_paths import FastPath
from qlorajob_trainer.kernels.trial import Trial
from qlorajob_trainer.models import blocks, experts
from qlorajob_trainer.models.patches import Patches, Unsuitable

_LONGEST_REASON = 200


class FastPathSelection:
    def __init__(self, trial: Trial, group: ProcessGroup) -> None:
        self._trial, self._group = trial, group
        self.forward = trial.plain
        self.used: list[str] = []
        self.dropped: dict[str, str] = {}
        """Why each dropped path was dropped."""
        self.patches = Patches()
        """The changes to the model that the paths in use have made."""

    def choose(self, gpu_kernels: bool, compile_blocks: bool = False, zero3: bool = False) -> None:
        with self._trial.running():
            if not all(self._group.gather(self._trial.expected.is_finite)):
                self._drop("fast paths", "the plain path's loss or gradients are not finite, so none can be checked")
                return
            if any(experts.layers(self.forward.model)):
                self._try(FastPath.GROUPED_EXPERTS)  # first, as it makes the other trials faster
            if getattr(self.forward.model, "is_loaded_in_4bit", False):
                self._try(FastPath.FUSED_LAYERS)
            if not self._try(FastPath.CHUNKED_LOSS):
                self._try(FastPath.SUPERVISED_LOGITS)
            elif gpu_kernels:
                self._try(FastPath.FUSED_LOSS)
            if self._try(FastPath.PACKING):
                if gpu_kernels:
                    self._try(FastPath.FLASH_ATTENTION)
            elif gpu_kernels and self._trial.uses_sdpa and fast_paths.has_grouped_queries(self.forward.model):
                self._try(FastPath.UNGROUPED)
            for name in (FastPath.FUSED_NORMS, FastPath.FUSED_ACTIVATIONS, FastPath.FUSED_ROPE) if gpu_kernels else ():
                self._try(name)
            if compile_blocks and zero3:
                self._drop(FastPath.COMPILED, "zero3 gathers weights in the middle of each block")
            elif compile_blocks:
                self._try(FastPath.COMPILED)

    def keep_dequantised(self, layers: int) -> None:
        """Keep the first layers dequantised. This needs no trial, as the products are made with the same numbers."""
        if chosen := blocks.of(self.forward.model)[:layers]:
            linear4bit.keep_dequantised(chosen, self.patches)
            self.used.append("dequantised layers")

    @property
    def paths(self) -> memory.Paths:
        """The choice, as far as it changes the memory estimate."""
        return memory.Paths(
            logits=self.forward.logits,
            packed=FastPath.PACKING in self.used,
            keeps_scores=self.forward.model.config.is_encoder_decoder or not self._trial.uses_sdpa,
            fused_layers=FastPath.FUSED_LAYERS in self.used,
            flash_attention=FastPath.FLASH_ATTENTION in self.used,
            fused_loss=FastPath.FUSED_LOSS in self.used,
            fused_norms=FastPath.FUSED_NORMS in self.used,
            fused_activations=FastPath.FUSED_ACTIVATIONS in self.used,
        )

    def _try(self, name: FastPath) -> bool:
        """Keep a fast path if it passes its trial on every rank. Their GPUs may differ."""
        with Patches() as patches:
            try:
                candidate = fast_paths.apply(name, self.forward, self._trial, patches)
                problem = self._trial.problem_with(self._trial.outcome(candidate))
            except torch.OutOfMemoryError:
                raise
            except Unsuitable as reason:
                problem = str(reason)
            except Exception as error:
                problem = f"it does not work here ({type(error).__name__}: {' '.join(str(error).split())[:150]})"
            if problem := next(filter(None, self._group.gather(problem)), None):
                self._drop(name, problem)
                patches.close()
                self._trial.recover()
                return False
            self.patches.enter_context(patches.pop_all())
        self.forward = candidate
        self.used.append(name)
        return True

    def _drop(self, name: str, reason: str) -> None:
        self.dropped[name] = reason[:_LONGEST_REASON]
        self._group.log(f"training without {name}, as {reason}")
