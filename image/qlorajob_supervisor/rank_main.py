"""The script that the launcher starts for each rank. It imports the supervisor without leaving it on `sys.path`."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).parent.parent)
    from qlorajob_supervisor.in_rank.main import main

    del sys.path[0]
    main()
