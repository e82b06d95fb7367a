"""Reads the plan that the operator has written for this trainer."""

from qlorajob.api.plan import Plan
from qlorajob.api.plan_versions import UnsupportedPlan
from qlorajob.api.reasons import Reason
from qlorajob_supervisor.protocol.channel import Diagnosed


def read(content: bytes) -> Plan:
    """Parse plan.json. Raise `Diagnosed` if it asks for anything that this image does not know."""
    try:
        return Plan.from_json(content)
    except UnsupportedPlan as error:
        raise Diagnosed(Reason.IMAGE_TOO_OLD, str(error)) from None
