"""Turns the cluster's answers into the checks' results. Nothing here makes a request or reads a clock."""
