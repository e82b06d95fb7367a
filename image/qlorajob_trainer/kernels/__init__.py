"""The forward pass and its fast paths. Each is tried against the plain path before it is used."""
