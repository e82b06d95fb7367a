"""The memory estimate, and the micro-batch chosen from it. The operator and the trainer both use it."""
