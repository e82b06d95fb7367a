"""Chooses the fast paths that this model, on this device, shows to give the plain path's loss and gradients.

Trying each is safer than a list of models: a recurrent layer, unusual logits or a kernel that this GPU lacks all show.
"""

import torch

from qlorajob.sizing import memory
from qlorajob_trainer.forward import blocks, fast_paths
from qlorajob_trainer.forward.fast_paths import FastPath
from qlorajob_trainer.forward.trial import Trial
from qlorajob_trainer.kernels import linear4bit
from qlorajob_trainer.kernels.patches import Patches, Unsuitable
from qlorajob_trainer.ranks import Ranks

_LONGEST_REASON = 200


class Selection:
    def __init__(self, trial: Trial, ranks: Ranks) -> None:
        self._trial, self._ranks = trial, ranks
        self.objective = trial.plain
        self.used: list[str] = []
        self.dropped: dict[str, str] = {}
        """The reason for each."""
        self.patches = Patches()
        """Those of the paths in use."""

    def choose(self, gpu_kernels: bool, compile_blocks: bool = False, sharded: bool = False) -> None:
        with self._trial.running():
            if not all(self._ranks.gather(self._trial.expected.is_finite)):
                self._drop("fast paths", "the plain path's loss or gradients are not finite, so none can be checked")
                return
            if not getattr(self.objective.model, "is_loaded_in_8bit", False):
                self._try(FastPath.FUSED_LAYERS)
            if not self._try(FastPath.CHUNKED_LOSS):
                self._try(FastPath.SUPERVISED_LOGITS)
            elif gpu_kernels:
                self._try(FastPath.FUSED_LOSS)
            if self._try(FastPath.PACKING):
                if gpu_kernels:
                    self._try(FastPath.FLASH_ATTENTION)
            elif gpu_kernels and fast_paths.has_grouped_sdpa(self.objective.model):
                self._try(FastPath.UNGROUPED)
            for name in (FastPath.FUSED_NORMS, FastPath.FUSED_ACTIVATIONS, FastPath.FUSED_ROPE) if gpu_kernels else ():
                self._try(name)
            if compile_blocks and sharded:
                self._drop(FastPath.COMPILED, "zero3 gathers weights in the middle of each block")
            elif compile_blocks:
                self._try(FastPath.COMPILED)

    def keep_dequantised(self, layers: int) -> None:
        """It needs no trial: the products are made with the same numbers."""
        if chosen := blocks.of(self.objective.model)[:layers]:
            linear4bit.keep_dequantised(chosen, self.patches)
            self.used.append("dequantised layers")

    @property
    def paths(self) -> memory.Paths:
        """What the choice means for memory."""
        config = self.objective.model.config
        return memory.Paths(
            logits=self.objective.logits,
            packed=FastPath.PACKING in self.used,
            keeps_scores=config.is_encoder_decoder or config.get_text_config()._attn_implementation == "eager",
            fused_layers=FastPath.FUSED_LAYERS in self.used,
            flash_attention=FastPath.FLASH_ATTENTION in self.used,
            fused_loss=FastPath.FUSED_LOSS in self.used,
            fused_norms=FastPath.FUSED_NORMS in self.used,
            fused_activations=FastPath.FUSED_ACTIVATIONS in self.used,
        )

    def _try(self, name: FastPath) -> bool:
        """All ranks decide alike, though their GPUs may differ."""
        with Patches() as patches:
            try:
                candidate = fast_paths.apply(name, self.objective, self._trial, patches)
                problem = self._trial.problem_with(self._trial.outcome(candidate))
            except torch.OutOfMemoryError:
                raise
            except Unsuitable as reason:
                problem = str(reason)
            except Exception as error:
                problem = f"it does not work here ({type(error).__name__}: {' '.join(str(error).split())[:150]})"
            if problem := next(filter(None, self._ranks.gather(problem)), None):
                self._drop(name, problem)
                return False
            self.patches.enter_context(patches.pop_all())
        self.objective = candidate
        self.used.append(name)
        return True

    def _drop(self, name: str, reason: str) -> None:
        self.dropped[name] = reason[:_LONGEST_REASON]
        if self._ranks.leads:
            print(f"qlorajob: training without {name}, as {reason}")
