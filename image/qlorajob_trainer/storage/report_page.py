"""Keeps an output's `report.html` in step with its `report.json`."""

import contextlib
from collections.abc import Iterator

from qlorajob.api.report import Report
from qlorajob.reporting import page
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.storage import documents
from qlorajob_trainer.storage.output import REPORT_FILE, OutputWriter

FILE = "report.html"


def withdraw(output: OutputWriter) -> None:
    output.claim.check()
    output.store.remove(FILE)


@contextlib.contextmanager
def written_after(output: OutputWriter) -> Iterator[None]:
    """Write the page of the report that the block leaves, even if the block fails. It may also leave none."""
    try:
        yield
    except Exception:
        with contextlib.suppress(OSError, Diagnosed):  # the block's own error is the one to report
            _refresh(output)
        raise
    _refresh(output)


def _refresh(output: OutputWriter) -> None:
    if not (report := documents.read(output.store, REPORT_FILE, Report)):
        withdraw(output)
    elif (content := page.render(report).encode()) != output.store.read(FILE):
        output.commit_file(FILE, content)
