"""Mounts volumes that lack some of a disk's operations. A test is skipped where the host cannot mount."""

import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import s3
from tests.support.cluster import eventually

# What each kind lacks. Mountpoint is as its doc/SEMANTICS.md describes it, with allow-delete and no allow-overwrite.
KINDS = {
    "cifs": ("chmod",),
    "gcsfuse": ("rename-folder",),
    "mountpoint": ("chmod", "rename", "overwrite", "seek", "empty-folders"),
}


def stand_in(folder, *lacks):
    (backing := folder / "backing").mkdir()
    program = Path(__file__).with_name("lesser_volume.py")
    return _mounted(folder / "mount", [sys.executable, program, backing, folder / "mount", *lacks])


def s3fs(folder, url):
    """Mount the bucket of the loopback server with the real s3fs."""
    (keys := folder / "keys").write_text(":".join(s3.KEYS.values()))
    keys.chmod(0o600)
    options = f"url={url},passwd_file={keys},use_path_request_style"
    return _mounted(folder / "mount", ["s3fs", s3.BUCKET, folder / "mount", "-f", "-o", options])


@contextlib.contextmanager
def _mounted(mount, command):
    if not (shutil.which("s3fs") and shutil.which("fusermount")):
        pytest.skip("s3fs, which brings libfuse, is not installed: `make programs` installs it as root")
    if not os.access("/dev/fuse", os.R_OK | os.W_OK):
        pytest.skip("this host has no /dev/fuse that may be used")
    mount.mkdir()
    log = mount.with_name("mount.log")
    with log.open("wb") as file, subprocess.Popen(command, stdout=file, stderr=file) as process:
        try:
            eventually(lambda: process.poll() is not None or mount.is_mount(), pause=0.05)
            if process.poll() is not None:
                words = log.read_text().strip()
                (pytest.skip if "not permitted" in words else pytest.fail)(f"this host cannot mount: {words}")
            yield mount
        finally:
            subprocess.run(["fusermount", "-uzq", mount], check=False)
            process.kill()
