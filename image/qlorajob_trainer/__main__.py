import sys
from pathlib import Path

from qlorajob_trainer import library_warnings, plans

if __name__ == "__main__":
    plan = plans.read(Path(sys.argv[1]).read_bytes())
    library_warnings.silence_expected()  # before the libraries are imported
    from qlorajob_trainer.main import run

    run(plan)
