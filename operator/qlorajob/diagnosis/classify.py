"""Names the cause of one incident, from its words and from its structure."""

from qlorajob.api.reasons import Reason
from qlorajob.diagnosis import anatomy, catalogue, rules
from qlorajob.diagnosis.catalogue import Cause
from qlorajob.diagnosis.incidents import Incident, IncidentKind

# Code catches these routinely to fall back on something else, so one that was being handled explains little.
_ROUTINELY_HANDLED = {
    "AttributeError",
    "FileNotFoundError",
    "ImportError",
    "KeyError",
    "ModuleNotFoundError",
    "TypeError",
}
_LONGEST_TEXT = 3000


def classify(incident: Incident) -> Cause | None:
    """Return the cause of an incident. An exception always has one, and a mere line only if a phrase matches it."""
    if incident.declared_reason in catalogue.causes():
        return catalogue.causes()[str(incident.declared_reason)]
    if incident.kind is not IncidentKind.EXCEPTION:
        return catalogue.by_words(_text([incident]), "warns" if incident.kind is IncidentKind.WARNING else "says")
    chain = incident.chain()
    relevant = [incident, *(link.earlier for link in chain if link.earlier and _is_relevant(link, link.earlier))]
    outermost = anatomy.of(incident)
    if (rule := rules.first_for(outermost)) and rule.overrules_phrases:
        return catalogue.causes()[rule.reason]
    if cause := catalogue.by_words(_text(relevant), "says") or catalogue.by_words(_text(relevant), "hints"):
        return cause
    rule = rule or next(filter(None, (rules.first_for(anatomy.of(link)) for link in relevant[1:])), None)
    if rule and not outermost.is_users_own:
        return catalogue.causes()[rule.reason]
    if outermost.origin.is_users:
        return catalogue.causes()[Reason.USER_CODE_ERROR]
    return catalogue.by_words(_text(chain), "says") or catalogue.causes()[Reason.LIBRARY_ERROR]


def guess(incident: Incident) -> Cause | None:
    """Return a weaker match for a line that is not an exception. It is used when a failed run shows nothing better."""
    marked = incident.kind is IncidentKind.ERROR_LINE
    return catalogue.by_words(_text([incident]), "hints") if marked else classify(incident)


def _is_relevant(link: Incident, earlier: Incident) -> bool:
    """Return whether the earlier exception of a chain says anything about the later one."""
    return link.caused_by_earlier or earlier.type_name not in _ROUTINELY_HANDLED


def _text(links: list[Incident]) -> str:
    # The filler keeps a phrase from matching across two exceptions.
    return ("." * 250).join("\n".join(link.told)[:_LONGEST_TEXT] for link in links)
