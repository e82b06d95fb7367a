"""Run inside the CUDA image by `make image-cuda`. It needs no GPU."""

import ctypes
import importlib
import os
import subprocess
import sysconfig

import torch

assert os.getuid() != 0
assert torch.version.cuda, "this is a CPU build of torch"
assert torch.distributed.is_nccl_available()
for module in ("triton", "bitsandbytes", "qlorajob_trainer.main"):
    importlib.import_module(module)
os.environ["DS_ACCELERATOR"] = "cuda"
importlib.import_module("deepspeed.ops.adam.cpu_adam_op")
ctypes.CDLL("libibverbs.so.1")
compile_for_python = ["gcc", "-x", "c", "-", "-shared", "-o", "/tmp/check.so", "-I", sysconfig.get_path("include")]
subprocess.run(compile_for_python, input=b"#include <Python.h>", check=True)
print(f"torch {torch.__version__}, NCCL {torch.cuda.nccl.version()}: all imports, and gcc finds Python.h")
