"""A user's script whose last rank never joins a collective, while the others spin on a line that does not show it."""

import os
import time

import torch
import torch.distributed as dist

if torch.cuda.is_available():
    torch.cuda.set_device(device := int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl")
    dist.all_reduce(number := torch.ones(1, device=device))
else:
    # gloo's recorder writes what NCCL's does.
    torch._C._distributed_c10d._dump_nccl_trace_json = torch._C._distributed_c10d._dump_fr_trace_json
    dist.init_process_group("gloo")
    dist.all_reduce(number := torch.ones(1))
if dist.get_rank() == dist.get_world_size() - 1:
    time.sleep(3600)
work = dist.all_reduce(number, async_op=not number.is_cuda)
while number.nonzero().numel(): pass  # fmt: skip  # noqa: E701
