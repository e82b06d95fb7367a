"""The built-in trainer: QLoRA in an explicit loop on Accelerate, for GPUs and the CPU alike. Start at main.py."""

import qlorajob_supervisor

# A job's pinned supervisor, which is imported first, may be so old that it lacks the protocol package of this image.
qlorajob_supervisor.__path__.append(f"{__path__[0]}/../qlorajob_supervisor")
