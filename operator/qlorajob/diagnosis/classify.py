"""Names the cause of one incident, from its words, its chain and the frames that raised it."""

from qlorajob.api.reasons import Reason
from qlorajob.diagnosis import catalogue
from qlorajob.diagnosis.catalogue import Cause
from qlorajob.diagnosis.incidents import Incident, IncidentKind
from qlorajob_supervisor import stacks

# Code catches these routinely to fall back on something else, so one that was being handled explains little.
_ROUTINELY_HANDLED = {
    "AttributeError",
    "FileNotFoundError",
    "ImportError",
    "KeyError",
    "ModuleNotFoundError",
    "TypeError",
}
_FRAMES_CONSULTED = 4
_LONGEST_TEXT = 3000


def classify(incident: Incident) -> Cause | None:
    """Return the cause of an incident, or None if nothing in the catalogue matches it."""
    if incident.declared_reason in catalogue.causes():
        return catalogue.causes()[str(incident.declared_reason)]
    if incident.kind is not IncidentKind.EXCEPTION:
        return catalogue.by_words(_text([incident]), "warns" if incident.kind is IncidentKind.WARNING else "says")
    chain = incident.chain()
    relevant = [incident]
    relevant += [link.earlier for link in chain if link.earlier and _is_relevant(link, link.earlier)]
    cause = catalogue.by_words(_text(relevant), "says") or catalogue.by_words(_text(relevant), "hints")
    if cause:
        return cause
    if incident.frames and stacks.is_users(incident.frames[-1].file):
        return catalogue.causes()[Reason.USER_CODE_ERROR]
    for link in relevant:
        if cause := catalogue.by_frames(reversed(link.frames[-_FRAMES_CONSULTED:])):
            return cause
    if _misused_standard_library(incident):
        return catalogue.causes()[Reason.USER_CODE_ERROR]
    return catalogue.by_words(_text(chain), "says")


def guess(incident: Incident) -> Cause | None:
    """Return a weaker match for a line that is not an exception. It is used when a failed run shows nothing better."""
    marked = incident.kind is IncidentKind.ERROR_LINE
    return catalogue.by_words(_text([incident]), "hints") if marked else classify(incident)


def _is_relevant(link: Incident, earlier: Incident) -> bool:
    """Return whether the earlier exception of a chain says anything about the later one."""
    return link.caused_by_earlier or earlier.type_name not in _ROUTINELY_HANDLED


def _misused_standard_library(incident: Incident) -> bool:
    """Return whether the user's code called the standard library wrongly, as in `os.environ["MISSING"]`."""
    outside = [frame for frame in incident.frames if "-packages/" in frame.file or stacks.is_users(frame.file)]
    return bool(outside) and stacks.is_users(outside[-1].file)


def _text(links: list[Incident]) -> str:
    # The filler keeps a phrase from matching across two exceptions.
    return ("." * 250).join("\n".join(link.lines)[:_LONGEST_TEXT] for link in links)
