"""Publishes a result as a container image, which Kubernetes and KServe can mount."""
