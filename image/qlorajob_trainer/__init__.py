"""The built-in trainer: QLoRA in an explicit loop on Accelerate, for GPUs and the CPU alike. Start at main.py."""
