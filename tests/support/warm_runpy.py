"""Starts Python programs by forking a parent that has already imported the libraries, which saves seconds each.

`qlorajob run`, the supervisor, the launcher and the ranks all stay real. Each is the child of the process that asked
for it, with its own arguments, variables, output and exit code, and imports the project's modules itself. To that end,
each warm process first forks an idle copy of itself, from which its own children are forked.

A warm process cannot show what happens during a library's import: warnings, import hooks or a shadowed package. All
ranks also share one hash seed. Tests of those things start cold.

The supervisor leaves files with "runpy" in their name out of a rank's stacks, so this one's frames do not show there.
"""

import atexit
import contextlib
import ctypes
import functools
import gc
import importlib
import inspect
import json
import os
import re
import runpy
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

TORCH = ("jinja2", "pydantic.main", "yaml", "torch", "torch._dynamo", "torch.distributed.run")
TRAINER = (
    *TORCH,
    *("accelerate.commands.launch", "bitsandbytes", "peft"),
    *("transformers.models.auto.tokenization_auto", "transformers.models.llama.modeling_llama"),
)
DEEPSPEED = (*TRAINER, "deepspeed")

# A rank that is given other values than its parent had starts cold, because the libraries have read them already.
_READ_ON_IMPORT = re.compile(r"HF_|TRANSFORMERS_|TRITON_|OMP_|DS_|GLIBC_|TORCH_(?!ELASTIC|NCCL)")
_PR_SET_CHILD_SUBREAPER, _PR_GET_CHILD_SUBREAPER = 36, 37
_SESSION_VARIABLES = dict(os.environ)
_start_cold = subprocess.Popen._execute_child


def remember_variables():
    """Note the variables that parents start with, so that those of whichever test comes first do not stay in them."""
    _SESSION_VARIABLES.update(os.environ)


def popen(modules, variables, command, **options):
    """Return a `subprocess.Popen` whose process is forked from a parent that imported `modules` under `variables`."""

    class WarmPopen(subprocess.Popen):
        _execute_child = _forking_from(_parent(modules, tuple(variables.items())))

    return WarmPopen([sys.executable, *command], **options)


@functools.cache
def _parent(modules, variables):
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-u", __file__, str(theirs.fileno()), *modules],
            env=_SESSION_VARIABLES | dict(variables),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,  # Python remembers whether a stream can seek, and the children's cannot
            stderr=subprocess.STDOUT,
            pass_fds=[theirs.fileno()],
        )
    with process.stdout as output:
        print(output.read().decode())  # it ends when the imports do
    atexit.register(lambda: (ours.close(), process.wait()))
    return ours


def _forking_from(parent):
    """Return a replacement for the method of `Popen` that starts the process. Other programs start as usual."""

    def start(process, *arguments):
        asked = inspect.signature(_start_cold).bind(process, *arguments).arguments
        program, *words = [None] if asked["shell"] or isinstance(asked["args"], str) else map(str, asked["args"])
        words = [word for index, word in enumerate(words) if (index, word) != (0, "-u")]
        if program != sys.executable or asked["pass_fds"] or (words[0].startswith("-") and words[0] != "-m"):
            return _start_cold(process, *arguments)
        request = {
            "words": words,
            "variables": dict(os.environ if asked["env"] is None else asked["env"]),
            "folder": str(Path(asked["cwd"] or ".").absolute()),
            "new_session": asked["start_new_session"],
        }
        pipes = [asked[name] for name in ("p2cread", "p2cwrite", "c2pread", "c2pwrite", "errread", "errwrite")]
        streams = [number if end == -1 else end for number, end in enumerate((pipes[0], pipes[3], pipes[5]))]
        with _adopting_orphans():
            socket.send_fds(parent, [json.dumps(request).encode()], streams)
            if not (answer := parent.recv(32)):
                raise RuntimeError("the warm parent has ended; its error is in the captured output")
        process.pid, process._child_created = int(answer), True
        process._close_pipe_fds(*pipes)
        return None

    return start


@contextlib.contextmanager
def _adopting_orphans():
    prctl, before = ctypes.CDLL(None).prctl, ctypes.c_int()
    prctl(_PR_GET_CHILD_SUBREAPER, ctypes.byref(before), 0, 0, 0)
    prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        yield
    finally:
        prctl(_PR_SET_CHILD_SUBREAPER, before.value, 0, 0, 0)


def _serve(connection):
    """Fork a process for each request, and return the request in that process.

    It is forked through a go-between that exits at once, so that the process that asked adopts it as a real child.
    """
    with Path(os.devnull).open("r+b") as nothing:
        _use_streams([nothing.fileno()] * 3)  # a pipe that stayed open here would never end for its reader
    while True:
        message, streams, *_ = socket.recv_fds(connection, 2**20, 3)
        if not message:
            os._exit(0)
        request = json.loads(message)
        pid_out, pid_in = os.pipe()
        go_out, go_in = os.pipe()
        if not (go_between := os.fork()):
            if os.fork():
                os._exit(0)
            if request["new_session"]:
                os.setsid()
            os.write(pid_in, str(os.getpid()).encode())
            os.read(go_out, 1)  # until it has its real parent
            _use_streams(streams)
            _close(pid_out, pid_in, go_out, go_in, *streams, connection.detach())
            return request
        os.waitpid(go_between, 0)
        connection.send(os.read(pid_out, 32))
        os.write(go_in, b".")
        _close(pid_out, pid_in, go_out, go_in, *streams)


def _use_streams(streams):
    for number, stream in enumerate(streams):
        os.dup2(stream, number)


def _close(*descriptors):
    for descriptor in descriptors:
        os.close(descriptor)


def _is_rank(request):
    return request["words"][0].endswith("rank_main.py")


def _read_on_import(variables):
    return {(name, value) for name, value in variables.items() if _READ_ON_IMPORT.match(name)}


def _run(request):
    """Run the program as Python itself would."""
    os.chdir(request["folder"])
    os.environ.clear()
    os.environ.update(request["variables"])
    tempfile.tempdir = None
    sys.modules["torch"].seed()  # ranks that shared their random numbers would hide a missing broadcast
    sys.modules["numpy"].random.seed()
    if added := os.environ.get("PYTHONPATH"):
        sys.path[1:1] = added.split(os.pathsep)
        importlib.invalidate_caches()
        if importlib.util.find_spec("sitecustomize"):
            sys.modules.pop("sitecustomize", None)
            importlib.import_module("sitecustomize")
    is_module = request["words"][0] == "-m"
    sys.argv = request["words"][is_module:]
    if is_module:
        sys.path[0] = request["folder"]
        sys.modules.pop(sys.argv[0], None)  # its imports stay, and runpy warns if it is there itself
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        script = Path(sys.argv[0])
        script = script / "__main__.py" if script.is_dir() else script
        sys.path[0] = str(script.absolute().parent)
        runpy.run_path(str(script), run_name="__main__")


def _run_and_exit_quickly(request):
    """Exit without taking the libraries' modules apart, which would cost half a second in each process."""
    code = 0
    try:
        _run(request)
    except SystemExit as ending:
        if not isinstance(code := ending.code or 0, int):
            raise
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(code)


def _main(descriptor, *modules):
    at_import = _read_on_import(os.environ)
    sys.path[0] = os.devnull  # this folder's files must not shadow a library
    for module in modules:
        importlib.import_module(module)
    if deepspeed := sys.modules.get("deepspeed"):
        # Only inference uses this extension, which takes over a minute to compile. The trainer's image has it.
        deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    gc.freeze()  # a collection would write to every page, and so copy it
    request = _serve(socket.socket(fileno=int(descriptor)))
    while not _is_rank(request):
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        if os.fork():
            theirs.close()
            subprocess.Popen._execute_child = _forking_from(ours)
            break
        ours.close()
        request = _serve(theirs)
    if _is_rank(request) and (changed := _read_on_import(request["variables"]) ^ at_import):
        print(f"This rank starts cold because of {sorted(dict(changed))}.")
        os.chdir(request["folder"])
        os.execve(sys.executable, [sys.executable, *request["words"]], request["variables"])
    if _is_rank(request):
        _run(request)  # how a rank's interpreter shuts down is under test
    else:
        _run_and_exit_quickly(request)


if __name__ == "__main__":
    _main(*sys.argv[1:])
