"""Defines the QLoraJob resource and the plan that pods read. The CRD and its reference are generated from it."""
