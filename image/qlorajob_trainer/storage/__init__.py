"""Keeps checkpoints and results on a volume or in S3. Only the leader uses it, and it does not import torch."""
