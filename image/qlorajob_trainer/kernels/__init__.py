"""Fast paths for the parts of a model. forward/selection.py tries each against the plain one before it is used."""
