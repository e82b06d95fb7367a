"""Corrects the settings in a user's script that cannot work on several ranks, and reports each correction.

A library is patched when the script imports it. Importing it any earlier would be before the script has set the
environment variables that the library reads.
"""

from __future__ import annotations

import functools
import importlib.abc
import importlib.util
import inspect
import os
from typing import Any, Callable

from qlorajob_supervisor.protocol import channel
from qlorajob_supervisor.protocol.messages import CorrectionMade
from qlorajob_supervisor.protocol.records import CorrectionName

_AUTOMATIC_MAPS = ("auto", "balanced", "balanced_low_0", "sequential")


class Guard(importlib.abc.MetaPathFinder):
    """An import hook that patches torch and transformers as they are imported."""

    def __init__(self, has_gpus: bool) -> None:
        self._local_rank = int(os.environ.get("LOCAL_RANK", "0"))
        self._has_gpus, self._has_peers = has_gpus, int(os.environ.get("WORLD_SIZE", "1")) > 1
        self._under_ddp = False
        self._reported: set[str] = set()
        self._patches: dict[str, Callable[[Any], None]] = {
            "torch": self._bind_device,
            "torch.nn.parallel.distributed": self._notice_ddp,
            "torch.utils.checkpoint": self._correct_checkpointing,
            "transformers.modeling_utils": self._correct_device_map,
        }

    def find_spec(self, name: str, *_: Any) -> Any:
        """Find a module as usual, and arrange for its patch to be applied once it has been executed."""
        patch = self._patches.pop(name, None)
        if patch is None:
            return None
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._patches[name] = patch  # a library may only have been asking whether it is installed
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_patch(module: Any) -> None:
                execute(module)
                patch(module)

            spec.loader.exec_module = execute_and_patch  # type: ignore[method-assign]
        return spec

    def _bind_device(self, torch: Any) -> None:
        """Make "cuda" mean this rank's GPU, and not the first. A script's own `set_device` comes later, and wins."""

        def bind() -> None:
            if self._local_rank < torch.cuda.device_count():
                torch.cuda.set_device(self._local_rank)
                self._report("DeviceBound")

        if self._has_gpus and self._local_rank:
            torch.cuda._lazy_call(bind)

    def _notice_ddp(self, module: Any) -> None:
        """Record when the script wraps a model in DistributedDataParallel."""
        initialise = module.DistributedDataParallel.__init__

        @functools.wraps(initialise)
        def noticing(*arguments: Any, **options: Any) -> None:
            self._under_ddp = True
            initialise(*arguments, **options)

        module.DistributedDataParallel.__init__ = noticing

    def _correct_checkpointing(self, module: Any) -> None:
        """Use non-reentrant checkpointing under DDP, which the reentrant kind breaks."""
        checkpoint = module.checkpoint

        @functools.wraps(checkpoint)
        def non_reentrant(*arguments: Any, **options: Any) -> Any:
            if self._under_ddp and options.get("use_reentrant") is not False:
                options["use_reentrant"] = False
                self._report("CheckpointingCorrected")
            return checkpoint(*arguments, **options)

        if "use_reentrant" in inspect.signature(checkpoint).parameters:  # not before torch 1.11
            module.checkpoint = non_reentrant

    def _correct_device_map(self, module: Any) -> None:
        """Load a model on this rank's own device, or with no device map under ZeRO-3."""
        load = module.PreTrainedModel.from_pretrained.__func__

        @functools.wraps(load)
        def on_own_device(*arguments: Any, **options: Any) -> Any:
            device_map = options.get("device_map")
            if device_map is not None and module.is_deepspeed_zero3_enabled():
                options["device_map"] = None
                self._report("DeviceMapRemoved")
            elif device_map is not None and self._has_peers and self._uses_another_gpu(device_map):
                options["device_map"] = {"": self._local_rank if self._has_gpus else "cpu"}
                self._report("DeviceMapCorrected")
            return load(*arguments, **options)

        module.PreTrainedModel.from_pretrained = classmethod(on_own_device)

    def _uses_another_gpu(self, device_map: Any) -> bool:
        """Return whether a device map may use another rank's GPU. A model put on the CPU is there on purpose."""
        if device_map in _AUTOMATIC_MAPS:
            return True
        devices = {str(device) for device in (device_map.values() if isinstance(device_map, dict) else [device_map])}
        own = {"cuda", f"cuda:{self._local_rank}", str(self._local_rank)} if self._has_gpus else set()
        return any(device.isdecimal() or device.startswith("cuda") for device in devices - own)

    def _report(self, correction: CorrectionName) -> None:
        if correction not in self._reported:
            self._reported.add(correction)
            channel.send(CorrectionMade(correction))
