"""Translates LLaMA-Factory's configs."""
