"""Loads, quantises and adapts a model."""
