"""Saves a finished adapter, with its model card, and merges it into the base model."""
