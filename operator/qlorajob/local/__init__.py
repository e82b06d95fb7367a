"""Runs a job on one machine with the operator's own lifecycle. Processes stand in for pods."""
