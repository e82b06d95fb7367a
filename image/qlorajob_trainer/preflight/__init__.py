"""The checks of a pod's first seconds, which come before any weights are downloaded."""
