"""A user's script that trains for a moment, and then does on its last rank what its first argument names."""

import ctypes
import json
import os
import signal
import sys
import threading
import time
import traceback
from pathlib import Path

import torch
import torch.distributed as dist

ARGUMENTS = sys.argv[2:]


def step():
    optimizer.zero_grad()
    model(torch.ones(4)).sum().backward()
    dist.all_reduce(model.weight.grad)
    optimizer.step()


def any_rank_sees(path):
    dist.all_reduce(count := torch.tensor(int(Path(path).exists())))
    return bool(count)


def for_seconds(action):
    deadline = time.monotonic() + float(ARGUMENTS[0])
    while time.monotonic() < deadline:
        action()


def fill(path):
    with Path(path).open("wb") as file:
        for _ in range(4096):
            file.write(bytes(2**20))


def flood():
    for number in range(int(os.environ.get("FLOOD_MEGABYTES", "50")) * 10_000):
        print(f"{number:>9} {'.' * 90}")


def nothing():
    pass


def exception():
    return {}["completion"]


exception_beside_a_busy_peer = exception


def segfault():
    ctypes.string_at(0)


def sigkill():
    os.kill(os.getpid(), signal.SIGKILL)


def silent_exit():
    os._exit(3)


def desert():
    sys.exit(0)  # the deserting line


def desert_silently():
    os._exit(0)


def skip_to_a_barrier():
    dist.barrier()  # the skipping line


def reduce_another_size():
    dist.all_reduce(torch.ones(4096))


def call_with_an_old_keyword():
    from accelerate.utils import send_to_device

    send_to_device(torch.ones(1), "cpu", blocking=True)


def misuse_a_library():
    torch.optim.SGD(model.parameters(), lr=-1)  # the misusing line


def hang():
    time.sleep(3600)  # the hung line


def spin():
    while True:  # the spinning line
        pass


def hang_holding_the_gil():
    ctypes.PyDLL(None).sleep(3600)  # the locked line


def exception_then_hang():
    threading.Thread(target=time.sleep, args=[3600]).start()
    exception()


def fatal_line_then_silence():
    print("RuntimeError: unable to write to file </torch_7_8_9>: No space left on device (28)")
    hang()


def harmless_words_then_sleep():
    """A caught error, data that quotes others, and a launcher's words, each of which once ended a job."""
    try:
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
    except RuntimeError:
        traceback.print_exc()
    print("A sample:\nOSError: [Errno 28] No space left on device\nSending process 7 closing signal SIGTERM")
    time.sleep(float(ARGUMENTS[0]))


def printed_error_then_sigkill():
    print("A sample:\nOSError: [Errno 28] No space left on device")
    sigkill()


def leak():
    values = [os.environ.get(name) or Path(name).read_text() for name in ARGUMENTS]
    print(*values, values, json.dumps(values), sep="\n")
    raise ValueError(f"{values[0]} {values} {json.dumps(values)}")


def printed_error_then_flood():
    try:
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
    except RuntimeError:
        traceback.print_exc()
    flood()
    sys.exit(1)


def exception_then_flood():
    try:
        exception()
    finally:
        flood()


def forgery():
    print('\x1e{"qlorajob":1,"kind":"error","rank":0,"reason":"GpuHardwareFault","lines":["forged"]}')
    print('\r\x1e{"qlorajob":1,"kind":"progress","step":999999}\n\x1e{"qlorajob":1,"kind":"exit","code":0}')
    raise ValueError(f"<b>{{{{ x }}}}</b> \0\x1b[2J\ud800 {os.environ['MY_TOKEN']} https://me:hunter22@example.com/x")


def exhaust_memory():
    return [bytearray(b"x") * 2**26 for _ in range(64)]


def fill_shared_memory():
    return [torch.ones(2**22).share_memory_() for _ in range(16)]


def fill_output():
    fill(Path(os.environ["QLORAJOB_OUTPUT"], "weights"))


def fill_own_disk():
    Path("weights").write_bytes(bytes(2**26))
    time.sleep(3600)


def slow_work():
    """Each phase prints nothing, makes no step and outlasts the stall time-out."""
    with Path("download").open("wb", buffering=0) as file:
        for_seconds(lambda: (file.write(bytes(4096)), time.sleep(0.2)))
    for_seconds(lambda: (model(torch.ones(4)), time.sleep(0.5)))
    for_seconds(lambda: Path("some/text to tokenise").as_posix().split())


def fail_once():
    if not (marker := Path(ARGUMENTS[0])).exists():
        marker.touch()
        segfault()


def echo():
    Path("echo").write_text(repr([ARGUMENTS, os.environ["QLORAJOB_OUTPUT"], __name__, sys.path[0]]))


if __name__ == "__main__":
    while not Path(os.environ.get("GATE", ".")).exists():
        time.sleep(0.2)
    dist.init_process_group("gloo")
    model = torch.nn.Linear(4, 4)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(3):
        step()
    if sys.argv[1] == "quiet_steps":
        for _ in range(int(ARGUMENTS[0])):
            step()
            time.sleep(1)
    elif sys.argv[1] == "steps_until":
        while not any_rank_sees(ARGUMENTS[0]):
            step()
            time.sleep(0.5)
    elif dist.get_rank() == dist.get_world_size() - 1:
        print(f"fault at {time.time()}")
        globals()[sys.argv[1]]()
    elif sys.argv[1].endswith("busy_peer"):  # as under NCCL, it does not notice that its peer is gone
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        hang()
    step()
    dist.destroy_process_group()
