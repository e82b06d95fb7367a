"""The process group: this rank's place among the others, its device, and the collectives between them."""

import os
import sys
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import NoReturn, TypeVar

import torch
import torch.distributed as dist
from accelerate import PartialState

from qlorajob.api.plan import Plan
from qlorajob.api.reasons import Reason
from qlorajob_supervisor.protocol import channel
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_supervisor.protocol.messages import RankEnded

T = TypeVar("T")

# The supervisor catches hangs. A collective's own time-out would also fail a rank that waits for a slow download.
_COLLECTIVE_TIMEOUT = timedelta(hours=25)
_BLOCK_BYTES = 2**25


@dataclass(frozen=True)
class ProcessGroup:
    rank: int
    world_size: int
    device: torch.device
    ranks_per_pod: int = 1

    @property
    def is_local_leader(self) -> bool:
        return self.rank % self.ranks_per_pod == 0

    @property
    def is_leader(self) -> bool:
        return self.rank == 0

    def log(self, message: str) -> None:
        """Print a message once for all ranks."""
        if self.is_leader:
            print(f"qlorajob: {message}")

    def warn(self, message: str) -> None:
        self.log(f"Warning: {message}")

    def sum(self, *values: float) -> list[float]:
        """Add each value up over the ranks."""
        tensor = torch.tensor(values, dtype=torch.float64, device=self.device)
        if self.world_size > 1:
            dist.all_reduce(tensor)
        return list(tensor.tolist())

    def barrier(self) -> None:
        self.sum(0)

    def gather(self, value: T) -> list[T]:
        values = [value] * self.world_size
        if self.world_size > 1:
            dist.all_gather_object(values, value)
        return values

    def broadcast(self, value: T) -> T:
        return self.gather(value)[0]

    def share_folder(self, folder: Path | None, copy: Path) -> Path | None:
        """Return the leader's folder as this rank can read it. Other pods get a copy, so they need no shared disk."""
        source, sizes = self.broadcast((folder, {p.name: p.stat().st_size for p in folder.iterdir()} if folder else {}))
        if source is None or self.world_size == self.ranks_per_pod:
            return source
        in_leaders_pod = self.rank < self.ranks_per_pod
        receives = self.is_local_leader and not in_leaders_pod
        if receives:
            copy.mkdir(parents=True)
        for name, size in sizes.items():
            path = source / name if self.is_leader else copy / name if receives else Path(os.devnull)
            with path.open("rb" if self.is_leader else "wb") as file:
                for _ in range(0, size, _BLOCK_BYTES):
                    dist.broadcast_object_list(block := [file.read(_BLOCK_BYTES) if self.is_leader else b""])
                    if receives:
                        file.write(block[0])
        self.barrier()
        return source if in_leaders_pod else copy

    def close(self) -> None:
        self.barrier()
        dist.destroy_process_group()


def join(plan: Plan) -> ProcessGroup:
    """Bind this rank to its device, and meet the other ranks."""
    if "MASTER_ADDR" not in os.environ:  # accelerate starts a lone rank without a rendezvous
        os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", MASTER_ADDR="127.0.0.1", MASTER_PORT="0")
    rank, world_size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    if world_size != plan.world_size:
        raise Diagnosed(Reason.RENDEZVOUS_FAILED, f"the launcher started {world_size} of {plan.world_size} ranks")
    device = torch.device("cpu")
    if plan.device == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    backend = {"backend": "nccl", "device_id": device} if plan.device == "cuda" else {"backend": "gloo"}
    dist.init_process_group(timeout=_COLLECTIVE_TIMEOUT, **backend)
    # accelerate's state is global. Made first in this way, it lets DeepSpeed run on the CPU too.
    if PartialState(cpu=plan.device == "cpu").num_processes != world_size:
        raise Diagnosed(Reason.RENDEZVOUS_FAILED, f"accelerate does not see all {world_size} ranks")
    return ProcessGroup(rank, world_size, device, int(os.environ.get("LOCAL_WORLD_SIZE", "1")))


def exit_now(code: int) -> NoReturn:
    """Exit without running destructors. DDP's can hang, as it joins gloo's threads while holding their lock."""
    channel.send(RankEnded(failed=False))
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(code)
