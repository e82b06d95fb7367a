"""Copies the supervisor into the given folder. Each pod's init container runs this, to share it with the job's."""

import shutil
import sys
from pathlib import Path

if __name__ == "__main__":
    package = Path(__file__).parent
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(package, Path(sys.argv[1], package.name), ignore=ignored, dirs_exist_ok=True)
