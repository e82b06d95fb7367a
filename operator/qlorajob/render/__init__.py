"""Renders one attempt of a job as config files and Kubernetes objects."""
