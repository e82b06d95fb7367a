"""Says which URIs a section's credentials and bucket settings serve."""

from qlorajob.api.locations import BaseModelSource, Remote


def reached_by(section: Remote) -> list[str]:
    """Return the section's own URI and, for the model, that of the starting adapter."""
    adapter = section.adapter if isinstance(section, BaseModelSource) else None
    return [section.uri, *filter(None, [adapter])]
