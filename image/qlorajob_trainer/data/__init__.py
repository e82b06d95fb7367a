"""Turns a dataset's files into tokens, and marks the ones to train on. Nothing here imports torch."""
