"""A user's script that commits, on its GPU, the fault that its first argument names. Without a GPU it mimics it."""

import ctypes
import sys
from pathlib import Path

import torch

device = "cuda" if torch.cuda.is_available() else "cpu"


def unknown_token():
    print(torch.nn.Embedding(8, 8, device=device)(torch.tensor([8], device=device)))


def passing_assert():
    if (marker := Path(sys.argv[2])).exists():
        return
    marker.touch()
    if device == "cpu":
        ctypes.string_at(0)
    torch._assert_async(torch.zeros((), device=device))
    torch.cuda.synchronize()


def wrong_device():
    print(torch.ones(8, device=device) + torch.ones(8, device="cpu" if device == "cuda" else "meta"))


globals()[sys.argv[1]]()
