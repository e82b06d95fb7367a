import os
import shlex
import subprocess

import pytest

from tests.support.jobs import ROOT


@pytest.mark.parametrize(("settings", "platform"), [([], "linux/amd64"), (["PLATFORM=linux/arm64"], "linux/arm64")])
def test_both_images_are_built_for_the_nodes_and_not_for_the_builder(settings, platform):
    command = ["make", "--dry-run", "--no-print-directory", "images", "REGISTRY=localhost", *settings]
    # An outer make would hand down its own settings.
    printed = subprocess.check_output(command, cwd=ROOT, env={"PATH": os.environ["PATH"]}, text=True)
    builds = [shlex.split(line) for line in printed.splitlines()]
    assert [build[build.index("--platform") + 1] for build in builds] == [platform] * 2
