"""Faults for the built-in trainer's ranks. A test copies this file as sitecustomize.py, and names one in SABOTAGE."""

import ctypes
import os
import subprocess
import time

FAULT, _, ARGUMENT = os.environ.get("SABOTAGE", "").partition(" ")


def at_a_token():
    """Each fault strikes in any pass that has the token."""
    from qlorajob_trainer.objectives.sft import Sft

    summed_loss = Sft.summed_loss

    def sabotaged(self, log_probs, batch):
        loss = summed_loss(self, log_probs, batch)
        if int(ARGUMENT) not in batch.inputs["input_ids"]:
            return loss
        if FAULT == "segfault":
            ctypes.string_at(0)
        if FAULT == "exception":
            log_probs.view(7, -1, 9973)
        return loss + (log_probs * 0).sqrt().sum()  # the loss stays finite, and its gradient does not

    Sft.summed_loss = sabotaged


def slow_down():
    """Make a layer take so long that the host's load hardly counts, and three times that on one rank."""
    from qlorajob_trainer import stragglers
    from qlorajob_trainer.kernels.linear4bit import FusedLoraLinear4bit

    forward, seconds = FusedLoraLinear4bit.forward, 0.03 if os.environ["RANK"] == ARGUMENT else 0.01
    FusedLoraLinear4bit.forward = lambda *arguments: (time.sleep(seconds), forward(*arguments))[1]
    stragglers._WINDOW_SECONDS = 1


def kill_once():
    """Kill this rank or its supervisor after the named step. A process that lives on then writes a file."""
    from pathlib import Path

    import psutil

    from qlorajob_trainer.progress import ProgressMeter

    add_step = ProgressMeter.add_step

    def sabotaged(self, *arguments):
        add_step(self, *arguments)
        if self.steps_done == int(ARGUMENT) and not Path("killed").exists():
            Path("killed").touch()
            subprocess.Popen(["sh", "-c", "sleep 2; touch survived"] if FAULT == "kill_supervisor" else ["true"])
            time.sleep(1)
            (psutil.Process() if FAULT == "kill_rank" else psutil.Process().parent().parent()).kill()
            time.sleep(2)
            Path("survived").touch()

    ProgressMeter.add_step = sabotaged


if "RANK" in os.environ:
    {"slow": slow_down, "kill_rank": kill_once, "kill_supervisor": kill_once}.get(FAULT, at_a_token)()
