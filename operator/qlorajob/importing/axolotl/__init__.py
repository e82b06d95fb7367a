"""Translates Axolotl's configs."""
