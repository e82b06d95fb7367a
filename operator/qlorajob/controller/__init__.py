"""Runs `lifecycle.decide` in a cluster. It watches objects, queues jobs, reads logs and writes the results."""
