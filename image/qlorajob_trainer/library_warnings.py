"""Silences the library warnings that follow from the trainer's own choices, since a user cannot act on them."""

import logging
import warnings


def silence_expected() -> None:
    # On import, bitsandbytes complains that it has no inference kernels for the CPU. Training uses none.
    for name in ("bitsandbytes.backends.cpu.ops", "kernels"):
        logging.getLogger(name).setLevel(logging.ERROR)
    # In 8 bits it says at every product that its kernel takes fp16.
    logging.getLogger("bitsandbytes.autograd._functions").addFilter(
        lambda record: "inputs will be cast" not in record.getMessage()
    )
    # The check of a merged model leaves its layers on disk on purpose.
    logging.getLogger("accelerate.big_modeling").addFilter(lambda record: "were offloaded" not in record.getMessage())
    # DeepSpeed calls these by the names that they had before torch 2.13.
    warnings.filterwarnings("ignore", r"`torch.distributed.(all_gather_into|reduce_scatter)_tensor` is deprecated")
