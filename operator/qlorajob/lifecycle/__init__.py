"""Decides what to do about a job from what can be seen of it. The operator and `qlorajob run` carry it out."""
