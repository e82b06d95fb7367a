"""Starts the supervisor. The pod runs it as `python3 FOLDER`, so that PYTHONPATH stays as the job's image has it."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).parent.parent)
    from qlorajob_supervisor.supervisor import main

    sys.exit(main())
