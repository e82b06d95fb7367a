"""Keeps checkpoints and results on a volume or in a bucket. It does not import torch."""
