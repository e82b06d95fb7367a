"""Validates a manifest, and turns a valid job into the plan that its pods read."""
