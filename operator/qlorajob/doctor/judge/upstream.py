"""Judges the jobs that write what a job starts from."""

from collections.abc import Sequence

from qlorajob.api.spec import Spec
from qlorajob.doctor.judge.results import Check, CheckResult, Object
from qlorajob.lifecycle.upstream import deciding
from qlorajob.planning.chains import Chains, Need

CHAIN = Check("chain")
_SUBJECT = ""


def needs(job: Object, others: Sequence[Object]) -> list[Need]:
    """Return what a job starts from, with its writers among `others`. Of two with one name, the later one counts."""
    chains = Chains()
    for other in others:
        if (name := other["metadata"].get("name")) != job["metadata"]["name"]:
            chains.keep(str(name), other)
    chains.keep(_SUBJECT, job)
    return chains.needs(_SUBJECT)


def is_unwritten(need: Need) -> bool:
    """Tell whether another job has yet to write it, so that its files cannot be tried."""
    writer = deciding(need)
    return writer is not None and (writer.outcome is None or writer.failure is not None)


def writer_of(need: Need, spec: Spec) -> CheckResult | None:
    """Judge the job that the operator would go by, if there is one."""
    wanted, writer = spec.uri_texts()[need.field], deciding(need)
    if need.cycle:
        return CHAIN.failed(f"{need.finding()}.", "Let one of these jobs start from something else.")
    if writer is None:
        return None
    if writer.failure:
        message = f"The job {writer.name} has failed with {writer.failure[0]}, and this one starts from its {wanted}."
        return CHAIN.failed(message, "Delete that job. Then correct it and apply it again, before this one or with it.")
    if writer.outcome:
        return CHAIN.passed(f"The job {writer.name}, which writes {wanted}, has succeeded.")
    message = f"The job will wait for the job {writer.name} to write {wanted}."
    return (
        CHAIN.warning(f"{message} That job is suspended.", "Resume it.")
        if writer.is_suspended
        else CHAIN.passed(message)
    )
