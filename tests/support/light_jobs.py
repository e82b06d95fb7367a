"""Scripts that run under the real supervisor without torch, so that two cores can hold many pods."""

# It stands where torchrun would, and only starts the rank.
LAUNCHER = """
import os, sys
index = os.environ["JOB_COMPLETION_INDEX"]
os.execve(sys.executable, [sys.executable, sys.argv[-1]], os.environ | {"RANK": index, "WORLD_SIZE": "2"})
"""


def write_code(volume, script):
    """Write `script` as light/job.py. With that folder in PYTHONPATH, it runs without torch."""
    package = volume / "light/torch/distributed"
    package.mkdir(parents=True, exist_ok=True)
    for path, content in {"../__init__.py": "", "__init__.py": "", "run.py": LAUNCHER, "../../job.py": script}.items():
        (package / path).write_text(content)


def install_code(cluster, script):
    """Returns what a job needs in its spec to run `script` without torch."""
    write_code(cluster.volume, script)
    small = {"requests": {"cpu": "10m", "memory": "32Mi"}}
    return {"pod": {"env": [{"name": "PYTHONPATH", "value": "/mnt/pvc/demo/light"}], "resources": small}}
