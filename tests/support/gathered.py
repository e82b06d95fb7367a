"""Imported into a rank, writes to a file the most bytes of gathered 4-bit weights that were alive at once.

It follows the memory itself. A weight that ZeRO-3 has let go of still counts while the autograd graph has a view of it.
"""

import os
import weakref
from pathlib import Path

import torch

weights, storages, peak = {}, weakref.WeakSet(), 0


def measure(*_):
    global peak
    storages.update(weight.untyped_storage() for weight in weights.values())
    if (held := sum(storage.nbytes() for storage in storages)) > peak:
        peak = held
        Path(f"gathered-{os.environ['RANK']}").write_text(str(peak))


def after_each_module(module, _, output):
    if hasattr(module, "in_features"):
        sharded = (each for each in module.parameters() if hasattr(each, "ds_id") and hasattr(each, "quant_state"))
        weights.update({id(each): each for each in sharded})
        measure()
        if output.requires_grad:
            output.register_hook(measure)


torch.nn.modules.module.register_module_forward_hook(after_each_module)
